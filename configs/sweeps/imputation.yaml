# Contextual filling against other ways to fill a series, on measurements that are hidden from them.
recipe: emr-imputation
grid: {series.fill: [mean, carry, interpolate, contextual, msda, gain], split.seed: [0, 1, 2, 3, 4]}
