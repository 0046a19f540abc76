# Atari Pong from pixels, without sticky actions
seed: 0
env:
  id: ALE/Pong-v5
  kwargs: {obs_type: grayscale, repeat_action_probability: 0.0}
  wrappers: [{noop_start: 30}]
  preprocess: [{crop: [34, 194, 0, 160]}, {resize: [40, 40]}, {background: [87, 4]}, {stack: 3}]
agent:
  network: small
  double: true
  dueling: true
  layer_norm: true
  rule: {kind: scalar, loss: huber}
  n_step: 3
  gamma: 0.98
  lr: {kind: linear, start: 6e-4, end: 2e-5, steps: 600_000}
  batch_size: 64
  replay: {kind: uniform, capacity: 100_000}
  warmup: 5_000
  train_every: 8
  target_every: 1_000
  epsilon: {kind: linear, start: 1.0, end: 0.01, steps: 40_000}
  n_envs: 8
  workers: 1
train: {steps: 600_000, stop_at: 20, eval_every: 50_000, eval_episodes: 24}
reference: {perfect: 21}
