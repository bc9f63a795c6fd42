store: /generated/store
out: /generated/run
cache: null
seed: 0
task:
  name: mortality
  at: [12h]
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
text: {chunk_tokens: 128, max_chunks: null, lowercase: false, fields: null, static_kinds: null, first_of_day: false, dictionary: null,
  glossary: null, add_tokens: true, encoder: lm, model: /generated/lm, layers: auto, adapter: /generated/adapted,
  quantize: null, pooling: max, combine: content, trust_remote_code: false}
augment: {swaps: 0.0, reorder: 0.0, copies: 3}
lora:
  rank: 2
  alpha: 32.0
  targets: [model.layers.0.mlp.down_proj, model.layers.0.mlp.gate_proj, model.layers.0.mlp.up_proj, model.layers.0.self_attn.k_proj,
    model.layers.0.self_attn.o_proj, model.layers.0.self_attn.q_proj, model.layers.0.self_attn.v_proj, model.layers.1.mlp.down_proj,
    model.layers.1.mlp.gate_proj, model.layers.1.mlp.up_proj, model.layers.1.self_attn.k_proj, model.layers.1.self_attn.o_proj,
    model.layers.1.self_attn.q_proj, model.layers.1.self_attn.v_proj]
  share: 0.02
model:
  fusion: tmag
  modalities: [static_table, static_notes, temporal_table, temporal_notes]
  static_main: notes
  temporal_main: notes
  backtracking: true
  summaries: true
  members: 1
  blend: 0.3
  width: 4
  dropout: 0.6
  modality_dropout: 0.0
  focal_gamma: 0.0
train:
  batch_size: 8
  epochs: 16
  max_steps: 2
  lr: 0.02
  adapter_lr: 0.02
  warmup: 0.06
  decay_epochs: 2.0
  adam_epsilon: 1.0e-08
  clip: 1.0
  validate_steps: null
  validate_epochs: 8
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
