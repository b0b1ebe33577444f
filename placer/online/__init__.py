"""Run-time policies."""
