"""Planning a training mesh, and writing it for the frameworks."""
