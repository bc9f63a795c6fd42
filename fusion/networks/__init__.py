"""Our own fusions, and the networks that fill in missing measurements."""
