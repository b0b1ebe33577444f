"""Moved to jobs/evidence."""

from ..evidence.replicas import replica_evidence as replica_evidence
from ..evidence.shards import shard_evidence as shard_evidence
