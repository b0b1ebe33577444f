"""Solving for replica placements, and scoring them."""
