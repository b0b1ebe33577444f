"""Work on real models. Recording and the reference runtime need the `torch` extra; permuting does not."""
