"""From raw files to typed batches."""
