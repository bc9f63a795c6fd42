# The label of one table, from its amounts, categories and prose. `chartfuse fit` runs it.
task: {name: column, at: 0h}
split: {validation: 0.15, test: 0.15}
text: {model: Qwen/Qwen3-1.7B-Base}
model: {fusion: late, members: 4, dropout: 0.3, blend: 0.3}
train: {batch_size: 32, epochs: 3, lr: 0.003, adapter_lr: 0.0003}
