# Connect Four by self-play; needs the pettingzoo extra
seed: 0
env: classic/connect_four_v3
agent:
  opponents: [self, self, self, self, past]
  eval_opponents: [random, connect-four-minimax]
  snapshot_every: 50_000
  random_openings: 0.7
  network: board
  double: false
  gamma: 0.97
  replay: {kind: prioritized, capacity: 400_000, beta_steps: 3_000_000}
  lr: {kind: linear, start: 1.5e-3, end: 2e-5, steps: 3_000_000}
  batch_size: 128
  warmup: 5_000
  train_every: 16
  target_every: 4_000
  epsilon: {kind: linear, start: 0.2, end: 0.03, steps: 3_000_000}
train: {steps: 3_000_000, eval_every: 250_000, eval_episodes: 200}
