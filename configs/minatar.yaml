# MinAtar's boards: override env.kwargs.game; needs the minatar extra
seed: 0
env:
  id: dqnkit/MinAtar-v0
  kwargs: {game: breakout}  # or asterix, freeway, seaquest, space_invaders
  preprocess: [channels_last]
agent:
  munchausen: true
  double: false
  lr: {kind: linear, start: 1e-3, end: 2e-5, steps: 2_000_000}
  batch_size: 64
  replay: {kind: uniform, capacity: 200_000}
  warmup: 5_000
  train_every: 8
  target_every: 1_000
  epsilon: {kind: linear, start: 1.0, end: 0.01, steps: 100_000}
  n_envs: 8
train: {steps: 2_000_000, eval_every: 250_000, eval_episodes: 16}
