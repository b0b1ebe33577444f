from ..slots import is_placed as is_placed  # MOVING
