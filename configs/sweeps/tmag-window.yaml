# The T-MAG paper's study of the window's size: from 48 windows to 8.
recipe: emr-study
grid: {series.window: [1h, 2h, 4h, 6h], split.seed: [0, 1, 2, 3, 4]}
