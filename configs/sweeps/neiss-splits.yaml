# neiss-paper over three splits, for its mean difference from TF-IDF with the fields.
recipe: neiss-paper
grid: {split.seed: [0, 1, 2]}
