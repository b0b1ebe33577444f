"""Presets, the placement schema and sample traces."""
