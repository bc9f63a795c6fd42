# Death in hospital from the first 48 hours after ICU entry, by T-MAG on MIMIC-IV's adults.
task: {name: mortality, at: 48h, anchor: icu, min_age: 18}
static: {ranges: {age: [60]}}
series: {step: 1h, window: 6h}
text: {model: Qwen/Qwen3-1.7B-Base, chunk_tokens: 128}
lora: {share: 0.02}
model: {fusion: tmag, width: 64, members: 4, dropout: 0.6, blend: 0.5}
train: {batch_size: 64, epochs: 16, validate_epochs: 8, lr: 0.002, adapter_lr: 0.0003, decay_epochs: 2}
