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
  network: small
  hidden: [256]
  double: false
  munchausen: true
  n_step: 3
  gamma: 0.99
  random_shift: 2
  weight_decay: 0.1
  replay: {kind: prioritized, capacity: 500_000, alpha: 0.5}
  lr: {kind: linear, start: 5e-4, end: 2e-5, steps: 2_000_000}
  batch_size: 32
  warmup: 5_000
  train_every: 4
  target_every: 500
  epsilon: {kind: linear, start: 1.0, end: 0.01, steps: 40_000}
  n_envs: 4
  workers: 1
train: {steps: 2_000_000, eval_every: 100_000, eval_episodes: 8}
