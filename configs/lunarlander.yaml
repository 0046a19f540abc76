# LunarLander, solved in under a minute (extra: box2d)
seed: 0
env:
  id: LunarLander-v3
agent:
  hidden: [128, 128]
  layer_norm: true
  n_step: 3
  lr: {kind: linear, start: 1e-3, end: 1e-4, steps: 300_000}
  train_every: 4
  target_every: 400
  epsilon: {kind: linear, start: 1.0, end: 0.03, steps: 20_000}
train: {steps: 400_000, stop_at: 250, eval_every: 20_000, eval_episodes: 25}
reference: {solved: 200}
