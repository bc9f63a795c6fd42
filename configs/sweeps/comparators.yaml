# T-MAG against the published models, and against the settings of emr-mortality.
recipe: emr-study
cases:
  default:
    model: {summaries: true, members: 4, dropout: 0.6, blend: 0.5}
    train: {epochs: 16, validate_epochs: 8, decay_epochs: 2}
  tmag: {model.fusion: tmag}
  dnn: {model.fusion: dnn}
  lstm: {model.fusion: lstm}
  fusion-cnn: {model.fusion: fusion-cnn}
  fusion-lstm: {model.fusion: fusion-lstm}
  mult: {model.fusion: mult}
  crossformer: {model.fusion: crossformer}
  patchtst: {model.fusion: patchtst}
  mists: {model.fusion: mists}
  glaucoma: {model.fusion: glaucoma}
  mag-dnn: {model.fusion: mag-dnn}
  mag-lstm: {model.fusion: mag-lstm}
  mogonet: {model.fusion: mogonet}
  adnn: {model.fusion: adnn}
  logistic: {model.fusion: logistic}
  forest: {model.fusion: forest}
  trees: {model.fusion: trees}
grid: {split.seed: [0, 1, 2, 3, 4]}
