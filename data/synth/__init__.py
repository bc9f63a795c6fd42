"""Generated raw files in the real layouts."""
