"""From samples to arrays, with everything learned from the training split alone."""
