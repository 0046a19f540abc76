# The sonic config's pipeline on the test cartridge, scaled down to minutes
# Needs env.kwargs.integration=FOLDER, which cartridge.py writes.
seed: 0
env:
  id: dqnkit.envs.retro:custom_sonic
  preprocess: [grey, {resize: [32, 40]}, {stack: 4}]
  reward: [sonic]
  patience: 50
agent:
  network: small
  double: true
  dueling: true
  layer_norm: false
  normalize: false
  rule: {kind: scalar, loss: huber}
  n_step: 3
  gamma: 0.9
  lr: 5e-4
  batch_size: 32
  max_grad_norm: 10
  replay: {kind: prioritized, capacity: 20_000}
  warmup: 1_000
  train_every: 4
  target_every: 250
  epsilon: {kind: linear, start: 1.0, end: 0.02, steps: 5_000}
  n_envs: 2
train: {steps: 20_000, stop_at: 9_500, eval_every: 3_000, eval_episodes: 4}
reference: {hold RIGHT: 425}
