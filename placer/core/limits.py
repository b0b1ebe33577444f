"""Sizes past which input is refused. All lie well above real use."""

MAX_EXPERTS = 8192
MAX_TOP_K = 64
MAX_LAYERS = 1024
MAX_WIDTH = 1 << 20
MAX_NODES = 4096
MAX_BATCH = 1 << 16
MAX_REPLICA_BATCH = 1 << 22  # A training step. Replicas are scored without the simulator, so they can afford it.
MAX_CONTEXT = 100_000_000
