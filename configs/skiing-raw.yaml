# Atari Skiing from the game's own reward and the whole screen; nothing here knows the game
seed: 0
env:
  id: ALE/Skiing-v5
  kwargs: {obs_type: grayscale}
agent:
  network: small
  hidden: [256]
  late_credit: true
  double: false
  munchausen: true
  break_loops: true
  n_step: 3
  gamma: 0.98
  random_shift: 2
  weight_decay: 0.1
  replay: {kind: prioritized, capacity: 250_000, alpha: 0.5, beta_steps: 1_000_000}
  lr: {kind: linear, start: 5e-4, end: 2e-5, steps: 1_000_000}
  batch_size: 32
  warmup: 70_000  # enough random games for a first model of the late reward
  train_every: 4
  target_every: 500
  epsilon: {kind: linear, start: 0.1, end: 0.003, steps: 400_000}
  exploration: {kind: persistent, longest: 12}
  n_envs: 8
train: {steps: 1_000_000, eval_every: 100_000, eval_episodes: 16}
reference: {random: -17098, always straight: -9013, human: -4337, Agent57: -4203}
