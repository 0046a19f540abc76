# Rainbow on any Atari game: override env.id
# The settings follow Hessel et al. (2018), with a replay that fits in 4 GB.
seed: 0
env:
  id: ALE/Breakout-v5
  reward: [sign]
agent:
  network: nature
  double: true
  dueling: true
  noisy: true
  layer_norm: false
  rule: {kind: categorical, v_min: -10, v_max: 10, atoms: 51}
  n_step: 3
  gamma: 0.99
  replay: {kind: prioritized, capacity: 500_000, alpha: 0.5, beta: 0.4, beta_steps: 10_000_000}
  optimizer: {kind: adam, eps: 1.5e-4}
  lr: 6.25e-5
  batch_size: 32
  warmup: 20_000
  train_every: 4
  target_every: 8_000
  epsilon: 0
  n_envs: 4
  workers: 1
train: {steps: 10_000_000, eval_every: 250_000}
