# Readmission within 30 days, predicted at discharge by T-MAG, on MIMIC or a hospital's export.
task: {name: readmission}
series: {step: 1h, window: 6h}
text: {model: Qwen/Qwen3-1.7B-Base, chunk_tokens: 128}
lora: {share: 0.02}
model: {fusion: tmag, width: 64, members: 4, dropout: 0.6, blend: 0.5}
train: {batch_size: 64, epochs: 16, validate_epochs: 8, lr: 0.002, adapter_lr: 0.0003, decay_epochs: 2}
