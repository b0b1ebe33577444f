"""The `placer` command: parses, calls the library, prints."""
