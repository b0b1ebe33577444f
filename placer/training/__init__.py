"""Device meshes for training: which are valid, how long a step takes on each, and what it needs of a GPU's memory."""
