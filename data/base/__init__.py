"""What all else stands on: errors, limits, outputs, documents and ragged arrays."""
