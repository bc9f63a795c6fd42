"""Notes as the input of next-token training."""
