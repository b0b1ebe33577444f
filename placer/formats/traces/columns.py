from ..tables.columns import is_header as is_header  # MOVING
