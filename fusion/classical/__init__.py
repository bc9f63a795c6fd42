"""Linear models and trees: the baseline, the blend's other half, and comparators."""
