"""Self-contained pages: a run's report, a sweep's comparison and one prediction's explanation."""
