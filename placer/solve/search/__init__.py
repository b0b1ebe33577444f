"""Compiled local search on one layer, with incremental costs."""
