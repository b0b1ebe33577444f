"""What a placement costs: batches, compute, traffic, the simulator and the floor."""
