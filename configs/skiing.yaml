# Atari Skiing from pixels, paid for each gate at once
seed: 0
env:
  id: ALE/Skiing-v5
  # In the green channel only the skier and the flags are dark. Without the trees, the agent
  # learns to steer for any gate, in place of learning the course by heart.
  preprocess:
    - {crop: [28, 184, 8, 152]}
    - {channel: 1}
    - {darker_than: 110}
    - {resize: [78, 72]}
    - {stack: 2}
  reward: [skiing_gates, {scale: 0.002}]
  patience: 110
agent:
  network: small
  double: true
  dueling: true
  layer_norm: false
  normalize: false
  rule: {kind: scalar, loss: huber}
  n_step: 3
  gamma: 0.97
  lr: {kind: linear, start: 7e-4, end: 2e-5, steps: 360_000}
  batch_size: 32
  replay: {kind: prioritized, capacity: 100_000, alpha: 0.5}
  warmup: 2_000
  train_every: 8
  target_every: 1_000
  epsilon: {kind: linear, start: 0.03, end: 0.003, steps: 360_000}
  exploration: {kind: persistent, longest: 12}  # or the far last gate is never found
  n_envs: 8
  workers: 1
train: {steps: 360_000, eval_every: 60_000, eval_episodes: 16}
reference: {random: -17098, always straight: -9013, human: -4337, Agent57: -4203}
