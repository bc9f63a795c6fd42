# The T-MAG paper's own model and protocol: Doc2Vec, a Transformer-XL and finished stays. Its scores are not forecasts.
task: {name: mortality, retrospective: true}
series: {step: 1d, window: 3d, windows: 10, fill: interpolate}
text: {encoder: paper, layers: 12, first_of_day: true}
model: {fusion: tmag, summaries: false}
train: {batch_size: 64, epochs: 50, patience: null, lr: 0.0001, decay_epochs: null}
