# The T-MAG paper's study of four subsets of the modalities, beside all of them.
recipe: emr-study
cases:
  all: {}
  static only: {model.modalities: [static_table, static_notes]}
  temporal only: {model.modalities: [temporal_table, temporal_notes]}
  tables only: {model.modalities: [static_table, temporal_table]}
  notes only: {model.modalities: [static_notes, temporal_notes]}
grid: {split.seed: [0, 1, 2, 3, 4]}
