# Atari Skiing from pixels, paid for each gate at once
seed: 0
env:
  id: ALE/Skiing-v5
  kwargs: {obs_type: grayscale}
  preprocess: [{crop: [28, 184, 8, 152]}, {resize: [78, 72]}, invert, {stack: 3}]
  reward: [skiing_gates, {scale: 0.002}]
  patience: 150
agent:
  network: small
  normalize: false
  rule: {kind: scalar, loss: huber}
  n_step: 5
  gamma: 0.98
  lr: {kind: linear, start: 5e-4, end: 2e-5, steps: 300_000}
  batch_size: 32
  replay: {kind: uniform, capacity: 200_000}
  warmup: 5_000
  train_every: 8
  target_every: 2_000
  epsilon: {kind: linear, start: 1.0, end: 0.02, steps: 60_000}
  n_envs: 8
  workers: 1
train: {steps: 300_000, eval_every: 50_000, eval_episodes: 16}
reference: {random: -17098, always straight: -9013, human: -4337, Agent57: -4203}
