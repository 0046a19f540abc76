# CartPole, solved in seconds
seed: 0
env:
  id: CartPole-v1
agent:
  hidden: [64, 64]
  lr: {kind: linear, start: 1e-3, end: 1e-4, steps: 100_000}
  train_every: 2
  target_every: 200
  epsilon: {kind: linear, start: 1.0, end: 0.03, steps: 10_000}
train: {steps: 200_000, stop_at: 500, eval_every: 5_000, eval_episodes: 30}
