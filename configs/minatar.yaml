# MinAtar's boards: override env.kwargs.game; needs the minatar extra
seed: 0
env:
  id: dqnkit/MinAtar-v0
  kwargs: {game: breakout}  # or asterix, freeway, seaquest, space_invaders
  preprocess: [channels_last]
agent:
  hidden: [128, 128]
  rule: implicit
  munchausen: {kind: munchausen, temperature: 0.01}
  double: false
  replay: {kind: prioritized, capacity: 200_000}
  lr: {kind: linear, start: 1e-3, end: 2e-5, steps: 2_000_000}
  batch_size: 64
  warmup: 5_000
  train_every: 16
  target_every: 1_600
  epsilon: {kind: linear, start: 1.0, end: 0.003, steps: 100_000}
  n_envs: 16
train: {steps: 2_000_000, eval_every: 250_000, eval_episodes: 16}
