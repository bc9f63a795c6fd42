# Scores series.fill on a fifth of the first 48 hours' measurements, which are hidden from it.
task: {name: imputation, at: 48h, anchor: admission}
series: {step: 1h, window: 6h, fill: contextual}
train: {batch_size: 32, epochs: 30, lr: 0.002}
