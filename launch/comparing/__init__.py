"""`compare`: runs and outside scores, side by side on the same held-out patients."""
