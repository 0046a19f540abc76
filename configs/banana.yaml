# Banana with double DQN, noisy layers and Munchausen targets
seed: 0
env:
  id: dqnkit/Banana-v0
agent:
  hidden: [128, 128]
  double: true
  dueling: false
  noisy: true
  layer_norm: true
  normalize: true
  rule: {kind: scalar, loss: squared}
  munchausen: {kind: munchausen, alpha: 0.8, temperature: 0.003}
  break_loops: true  # or it turns left and right on the spot in some episodes
  n_step: 2
  gamma: 0.92
  replay: {kind: uniform, capacity: 300_000}
  lr: {kind: linear, start: 1e-3, end: 2e-5, steps: 300_000}
  batch_size: 64
  warmup: 1_000
  train_every: 4
  target_every: 200
  epsilon: 0
train: {steps: 300_000, eval_every: 30_000, eval_episodes: 100}
reference: {solved: 13}
