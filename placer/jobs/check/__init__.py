"""The regression gate, and the evidence that a solve leaves for it."""
