# Sonic the Hedgehog under the Retro Contest's protocol; needs env.kwargs.rom=PATH
seed: 0
env:
  id: dqnkit/Sonic-v0
  kwargs: {rom: null, level: GreenHillZone.Act1}
  preprocess: [grey, {resize: [84, 84]}, {stack: 4}]
  reward:
    - sonic: {progress: 0.01, score: 0.01, death: 1, finish: 1, slack: 320, backtrack: 0.01}
  patience: 450  # 30 seconds of play
agent:
  network: nature
  double: true
  dueling: true
  layer_norm: false
  normalize: false
  rule: {kind: scalar, loss: huber}
  n_step: 3
  gamma: 0.99
  lr: 1e-4
  batch_size: 32
  max_grad_norm: 10
  replay: {kind: prioritized, capacity: 500_000}
  warmup: 20_000
  train_every: 8
  target_every: 8_192
  epsilon: {kind: linear, start: 1.0, end: 0.02, steps: 200_000}
  n_envs: 4
  workers: 1
train: {steps: 2_000_000, eval_every: 100_000, eval_episodes: 8}
