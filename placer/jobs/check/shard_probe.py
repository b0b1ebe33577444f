"""Moved to jobs/evidence."""

from ..evidence.shards import reference as reference
