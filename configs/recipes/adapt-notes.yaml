# LoRA fine-tuning of the LM on a store's notes, with the next-token loss. For `chartfuse adapt`.
task: {name: next-token}
text: {model: Qwen/Qwen3-1.7B-Base, layers: null, chunk_tokens: 1024}
lora: {rank: 16, alpha: 32, targets: all-linear}
train: {batch_size: 16, epochs: 2, adapter_lr: 0.0001}
