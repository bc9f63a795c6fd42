# Hierarchical attention over a note's chunks, against their mean and against its first chunk alone.
recipe: emr-study
cases:
  attention: {}
  mean: {text.combine: mean}
  truncation: {text.max_chunks: 1}
grid: {split.seed: [0, 1, 2, 3, 4]}
