# The T-MAG paper's protocol: up to 30 days of a finished stay, in windows of 3 days. Its scores are not forecasts.
task: {name: mortality, retrospective: true}
series: {step: 1d, window: 3d, windows: 10}
text: {model: Qwen/Qwen3-1.7B-Base, chunk_tokens: 128, first_of_day: true}
lora: {share: 0.02}
model: {fusion: tmag, width: 64, dropout: 0.4, summaries: false}
train: {batch_size: 64, epochs: 10, lr: 0.002, adapter_lr: 0.0003, decay_epochs: 2}
