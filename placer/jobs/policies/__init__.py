"""Scoring a shards plan with run-time policies."""
