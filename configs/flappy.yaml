# Flappy with double DQN
seed: 0
env:
  id: dqnkit/Flappy-v0
  reward: [{scale: 0}, {death: 1}]  # only a crash counts, so a value is minus the risk of one
agent:
  n_envs: 96
  hidden: [64, 64, 64]
  double: true
  dueling: false
  layer_norm: true
  normalize: true
  # Two atoms make the network a classifier of crashes, which tells small risks apart.
  rule: {kind: categorical, v_min: -1, v_max: 0, atoms: 2}
  n_step: 1
  gamma: 0.9
  # With beta near 0, the rare mistakes keep their extra weight.
  replay: {kind: prioritized, capacity: 1_000_000, alpha: 0.6, beta: 0, beta_steps: 1_000_000_000, floor: 1e-3}
  lr: {kind: exponential, start: 4e-3, end: 2e-5, decay: 0.9999987}
  batch_size: 128
  warmup: 5_000
  train_every: 32
  target_every: 4_000
  epsilon: {kind: linear, start: 0.5, end: 0.04, steps: 500_000}
train: {steps: 4_000_000, stop_at: 990, eval_every: 200_000, eval_episodes: 200}
reference: {limit: 1000}
