# The hybrid fusion paper's comparison of LMs on NEISS, and a causal one.
recipe: neiss-paper
settings:
  model.blend: 0
  text: {pooling: mean, fields: null}
  lora.share: 1
  train: {epochs: 3, validate_epochs: 1, adapter_lr: 0.001, decay_epochs: 100}
cases:
  BERT: {text.model: google-bert/bert-base-uncased}
  RoBERTa: {text.model: FacebookAI/roberta-base}
  ClinicalBERT: {text.model: emilyalsentzer/Bio_ClinicalBERT}
  Clinical-Longformer: {text.model: yikuan8/Clinical-Longformer}
  SmolLM2: {text.model: HuggingFaceTB/SmolLM2-135M, text.pooling: last}
grid: {split.seed: [0, 1, 2, 3, 4]}
