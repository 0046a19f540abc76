# Grid with double DQN
seed: 0
env:
  id: dqnkit/Grid-v0
  reward: [{clip: [-20, 10]}]
agent:
  n_envs: 32
  hidden: [64, 64]
  double: true
  dueling: true
  layer_norm: false
  normalize: true
  rule: {kind: scalar, loss: squared}
  n_step: 1
  gamma: 0.95
  replay: {kind: uniform, capacity: 200_000}
  lr: {kind: linear, start: 2e-3, end: 1e-4, steps: 1_200_000}
  batch_size: 128
  warmup: 5_000
  train_every: 16
  target_every: 2_000
  epsilon: {kind: linear, start: 1.0, end: 0.2, steps: 200_000}
train: {steps: 1_200_000, eval_every: 100_000, eval_episodes: 10_000}
reference: {optimum: 4.323}
