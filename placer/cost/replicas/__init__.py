"""Pricing replica placements: how runtimes divide tokens, the steps to price, and their balance and time."""
