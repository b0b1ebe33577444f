from .traces.load_table import matches as matches  # MOVING
