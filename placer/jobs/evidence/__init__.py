"""Measuring a gain and its noise: a solve stores the result in its plan, and `check` measures it again."""
