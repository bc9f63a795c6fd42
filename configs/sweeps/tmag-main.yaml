# The T-MAG paper's study of each gate's main modality.
recipe: emr-study
grid: {model.static_main: [notes, table], model.temporal_main: [notes, table], split.seed: [0, 1, 2, 3, 4]}
