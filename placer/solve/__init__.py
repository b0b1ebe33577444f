"""Finding placements: Node Balance, Link Balance, refinement and the baselines."""
