"""Which cost model a stored figure came from."""

# Raise this with any change that moves a modelled figure, or the reference that a plan's gain is measured against.
# `placer check` then knows not to compare a plan's stored gain with a new one.
COST_MODEL = 1
