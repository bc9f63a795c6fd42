# Death in hospital from the first 24 hours after admission to the unit, by T-MAG on eICU's adults.
task: {name: mortality, at: 24h, anchor: icu, min_age: 18}
series: {step: 1h, window: 6h}
model: {fusion: tmag, width: 64, members: 4, dropout: 0.6, blend: 0.5}
train: {batch_size: 64, epochs: 16, validate_epochs: 8, lr: 0.002, decay_epochs: 2}
