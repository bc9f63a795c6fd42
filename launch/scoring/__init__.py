"""From samples to outputs, predictions, metrics and intervals."""
