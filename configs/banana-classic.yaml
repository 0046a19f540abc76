# Banana with the original project's recipe, as a baseline
seed: 0
env:
  id: dqnkit/Banana-v0
agent:
  hidden: [64, 64]
  double: false
  dueling: false
  layer_norm: false
  normalize: false
  rule: {kind: scalar, loss: squared}
  n_step: 1
  gamma: 0.99
  replay: {kind: uniform, capacity: 100_000}
  lr: 5e-4
  batch_size: 64
  max_grad_norm: null
  warmup: 64
  train_every: 4
  target_every: 4
  tau: 0.003
  epsilon: {kind: exponential, start: 1.0, end: 0.01, decay: 0.99, per: episode}
train: {steps: 210_000, stop_at: 16, stop_on: training, eval_every: 15_000, eval_episodes: 100}
reference: {solved: 13}
