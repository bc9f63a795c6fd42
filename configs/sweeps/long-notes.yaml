# Attention over a note's chunks, against the paper's attention, their mean, and its first chunk alone.
recipe: emr-study
cases:
  attention: {}
  paper: {text.combine: attention}
  mean: {text.combine: mean}
  truncation: {text.max_chunks: 1}
grid: {split.seed: [0, 1, 2, 3, 4]}
