# Memory, directed exploration and late credit together, for any env: override env.id
seed: 0
env:
  id: CartPole-v1
agent:
  hidden: [64, 64]
  memory: 32
  exploration: novelty
  late_credit: true
  gamma: 0.995
  td_lambda: 0.8
  replay: {kind: prioritized, capacity: 200_000, alpha: 0.5}
  lr: 1e-3
  max_grad_norm: 10
  batch_size: 160
  warmup: 200
  train_every: 8
  target_every: 96
  epsilon: {kind: linear, start: 1.0, end: 0.002, steps: 50, per: episode}
train: {steps: 300_000, eval_every: 25_000}
