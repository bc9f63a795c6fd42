# The label of one table, from its amounts, categories and prose. `chartfuse fit` runs it.
task: {name: column, at: 0h}
split: {validation: 0.15, test: 0.15}
text: {model: Qwen/Qwen3-1.7B-Base, chunk_tokens: 128, lowercase: true}
lora: {share: 0.02}
model: {fusion: late, width: 64, members: 4, dropout: 0.3, blend: 0.5}
train: {batch_size: 16, epochs: 8, validate_epochs: 8, lr: 0.002, adapter_lr: 0.0003, decay_epochs: 10}
