# NEISS diagnosis as in the hybrid fusion paper: every split is capped at the same class shares.
task: {name: diagnosis, at: 0h, cap: 1000, cap_splits: all}
text: {model: Qwen/Qwen3-1.7B-Base, lowercase: true, fields: body_part}
lora: {rank: 16, alpha: 32, targets: all-linear, share: 0.02}
model: {fusion: hybrid, focal_gamma: 2, members: 4, dropout: 0.3, blend: 0.3}
train: {batch_size: 32, epochs: 4, validate_epochs: 2, lr: 0.003, adapter_lr: 0.0003, decay_epochs: 10}
