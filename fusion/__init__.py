"""All that learns from a typed batch."""
