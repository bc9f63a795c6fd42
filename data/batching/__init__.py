"""From arrays to the typed batches that models read, and which samples each rank takes."""
