# Sonic by the original project's recipe: frame differences, threshold replay; needs env.kwargs.rom=PATH
# The reward's weights, the rate, the threshold and the schedules are our own choices.
seed: 0
env:
  id: dqnkit/Sonic-v0
  kwargs:
    rom: null
    level: GreenHillZone.Act1
    buttons: [UP, LEFT, RIGHT, LEFT+DOWN, RIGHT+DOWN, DOWN, DOWN+B, B]  # UP does nothing
  preprocess: [{resize: [128, 128]}, difference]
  reward:
    - sonic: {progress: 0.01, score: 0.01, death: 1, finish: 0, backtrack: 0}
agent:
  network: nature
  double: true
  dueling: false
  layer_norm: false
  normalize: false
  rule: {kind: scalar, loss: squared}
  n_step: 1
  gamma: 0.99
  optimizer: adam
  lr: 1e-4
  batch_size: 256
  replay: {kind: threshold, capacity: 100_000, threshold: 0.001}  # 4.6 GiB
  warmup: 10_000
  train_every: 32
  target_every: 8_000
  epsilon: {kind: linear, start: 1.0, end: 0.05, steps: 200_000}
train: {steps: 1_000_000, eval_every: 100_000, eval_episodes: 4}
