"""What a report needs to know of a cohort, apart from any model."""
