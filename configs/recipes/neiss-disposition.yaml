# Whether a NEISS case is admitted, transferred, held or dies, from a narrative without the words that say so.
task: {name: disposition, at: 0h}
text: {model: Qwen/Qwen3-1.7B-Base, lowercase: true, fields: body_part}
lora: {rank: 16, alpha: 32, targets: all-linear, share: 0.02}
model: {fusion: hybrid, members: 4, dropout: 0.3, blend: 0.3}
train: {batch_size: 32, epochs: 4, validate_epochs: 2, lr: 0.003, adapter_lr: 0.0003, decay_epochs: 10}
