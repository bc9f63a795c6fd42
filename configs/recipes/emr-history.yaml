# Death in hospital from the first 24 hours and the ten years before, on a hospital's export.
task: {name: mortality, at: 24h, anchor: admission}
series: {step: 6h, window: 1d, history: 3650d, max_variables: 128}
text: {model: Qwen/Qwen3-1.7B-Base, chunk_tokens: 128}
lora: {share: 0.02}
model: {fusion: tmag, width: 64, members: 4, dropout: 0.6, blend: 0.5}
train: {batch_size: 64, epochs: 16, validate_epochs: 8, lr: 0.002, adapter_lr: 0.0003, decay_epochs: 2}
