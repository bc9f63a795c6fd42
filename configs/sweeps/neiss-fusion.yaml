# The hybrid fusion paper's comparison on NEISS: tables alone, text alone, late and hybrid fusion.
recipe: neiss-paper
settings:
  model.blend: 0
  text: {pooling: mean, fields: null}
  lora.share: 1
  train: {epochs: 3, validate_epochs: 1, adapter_lr: 0.001, decay_epochs: 100}
grid: {model.fusion: [tables, text, late, hybrid], split.seed: [0, 1, 2, 3, 4]}
