"""Finding replica placements: baselines, the search, and re-planning with few moves."""
