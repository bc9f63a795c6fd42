"""The command line, training, scoring and saved models."""
