"""Model, hardware, topology, trace and placement: immutable, and valid once constructed."""
