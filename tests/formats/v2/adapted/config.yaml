store: /generated/store
out: /generated/adapted
cache: null
seed: 0
task:
  name: next-token
  at: [48h]
  anchor: admission
  long_stay: 14d
  retrospective: false
  labels: null
  columns: null
  kind: null
  cohort: null
  icd: null
  min_age: null
  max_age: null
  units: null
  cap: null
  cap_splits: train
split: {by: null, seed: 0, validation: 0.2, test: 0.1, test_from: null, validation_from: null, test_hospitals: null, validation_hospitals: null,
  file: null}
static:
  ranges: {}
series: {step: 1h, window: 6h, windows: null, fill: carry, donors: 5, max_variables: 256}
text: {chunk_tokens: 1024, max_chunks: null, lowercase: false, fields: null, static_kinds: null, first_of_day: false, dictionary: null,
  glossary: null, add_tokens: true, encoder: lm, model: /generated/lm, layers: null, adapter: null, quantize: null,
  pooling: max, combine: content, trust_remote_code: false}
augment: {swaps: 0.0, reorder: 0.0, copies: 3}
lora:
  rank: 2
  alpha: 32.0
  targets: [all-linear]
  share: 1.0
model:
  fusion: tmag
  modalities: [static_table, static_notes, temporal_table, temporal_notes]
  static_main: notes
  temporal_main: notes
  backtracking: true
  summaries: true
  members: 1
  blend: 0.0
  width: 256
  dropout: 0.1
  modality_dropout: 0.0
  focal_gamma: 0.0
train:
  batch_size: 8
  epochs: 2
  max_steps: 2
  lr: 0.02
  adapter_lr: 0.02
  warmup: 0.06
  decay_epochs: 100.0
  adam_epsilon: 1.0e-08
  clip: 1.0
  validate_steps: null
  validate_epochs: 1
  patience: 3
  precision: fp32
  zero_stage: null
  cpu_offload: false
  token_budget: null
  gradient_checkpointing: null
  compile: null
  kept_states_gb: 100.0
  checkpoint_steps: null
  checkpoint_minutes: 15.0
  trackers: []
report: {enabled: false, calibrate: true, subsample: 1000}
