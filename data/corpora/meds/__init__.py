"""The Medical Event Data Standard, 0.3 and 0.4."""
