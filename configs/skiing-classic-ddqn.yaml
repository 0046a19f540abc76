# Skiing by the original hobby recipe: double DQN
seed: 0
env:
  id: ALE/Skiing-v5
  wrappers: [{noop_start: {frames: 12, random: false}}]  # three straight steps
  preprocess: [grey, {crop: [28, 184, 8, 152]}, {resize: [80, 80]}, {stack: 4}]
agent:
  network: nature
  double: true
  dueling: false
  layer_norm: false
  normalize: false
  rule: {kind: scalar, loss: huber}
  n_step: 1
  gamma: 0.99
  lr: 2.5e-4
  batch_size: 32
  replay: {kind: uniform, capacity: 500_000}
  warmup: 50_000
  train_every: 1
  target_every: 7_000
  epsilon: {kind: exponential, start: 1.0, end: 0.1, decay: 0.9975, per: episode}
train: {steps: 9_000_000, episodes: 2_000, eval_every: 100_000}
reference: {random: -17098, original project: -14895, always straight: -9013, human: -4337}
