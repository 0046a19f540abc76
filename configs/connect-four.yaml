# Connect Four by self-play; needs the pettingzoo extra
seed: 0
env: classic/connect_four_v3
agent:
  opponents: [self, self, self, self, past]
  eval_opponents: [random, connect-four-minimax]
  snapshot_every: 50_000
  random_openings: 0.5
  hidden: [256, 256]
  double: false
  gamma: 0.97
  replay: {kind: prioritized, capacity: 400_000}
  lr: {kind: linear, start: 1e-3, end: 2e-5, steps: 4_000_000}
  batch_size: 128
  warmup: 5_000
  train_every: 24
  target_every: 4_800
  epsilon: {kind: linear, start: 1.0, end: 0.05, steps: 100_000}
train: {steps: 4_000_000, eval_every: 250_000, eval_episodes: 200}
