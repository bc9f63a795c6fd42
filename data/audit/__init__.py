"""Who is in a cohort, and whether its labels or held-out patients leak into training."""
