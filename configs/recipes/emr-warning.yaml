# Early warning: death in hospital within 24 hours, predicted every 6 hours from the last 48, on a hospital's export.
task: {name: mortality, within: 24h, at: every 6h up to 7d, anchor: admission}
series: {step: 1h, window: 6h, windows: 8}
text: {model: Qwen/Qwen3-1.7B-Base, chunk_tokens: 128}
lora: {share: 0.02}
model: {fusion: tmag, width: 64, members: 4, dropout: 0.6, blend: 0.5}
train: {batch_size: 256, epochs: 4, validate_epochs: 1, lr: 0.002, adapter_lr: 0.0003, decay_epochs: 2}
