# Death in hospital from the first 48 hours, by T-MAG without our additions. The studies vary it.
task: {name: mortality, at: 48h, anchor: admission}
series: {step: 1h, window: 6h}
text: {model: Qwen/Qwen3-1.7B-Base, chunk_tokens: 128}
lora: {share: 0.02}
model: {fusion: tmag, width: 64, dropout: 0.3, summaries: false}
train: {batch_size: 64, epochs: 12, lr: 0.002, adapter_lr: 0.0003, decay_epochs: 4}
