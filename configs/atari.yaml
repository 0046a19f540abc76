# Any Atari game from its whole screen, with sticky actions: override env.id
seed: 0
env:
  id: ALE/Breakout-v5
  kwargs: {obs_type: grayscale}
  reward: [sign]
  life_loss: true
agent:
  network: small
  hidden: [256]
  double: false
  munchausen: true
  break_loops: true
  n_step: 3
  gamma: 0.99
  random_shift: 2
  weight_decay: 0.1
  replay: {kind: prioritized, capacity: 250_000, alpha: 0.5, beta_steps: 500_000}
  lr: {kind: linear, start: 5e-4, end: 2e-5, steps: 500_000}
  batch_size: 32
  warmup: 5_000
  train_every: 4
  target_every: 500
  epsilon: {kind: linear, start: 1.0, end: 0.01, steps: 40_000}
  n_envs: 8
train: {steps: 500_000, eval_every: 100_000, eval_episodes: 16}
