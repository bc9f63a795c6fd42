# The T-MAG paper's study of backtracking, over 8 windows.
recipe: emr-study
grid: {model.backtracking: [true, false], split.seed: [0, 1, 2, 3, 4]}
