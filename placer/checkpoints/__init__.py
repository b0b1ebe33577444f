"""Work on real models. Needs the `torch` extra."""
