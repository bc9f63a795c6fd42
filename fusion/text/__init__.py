"""The note encoder."""
