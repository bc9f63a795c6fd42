"""A hospital's own export, described by a mapping."""
