# Airstriker on the Genesis emulator, from pixels; its ROM comes with the retro extra
seed: 0
env:
  id: dqnkit/Airstriker-v0
  preprocess: [{crop: [32, 224, 0, 320]}, grey, {resize: [32, 40]}, {stack: 4}]
  reward: [{scale: 0.05}]  # an enemy is 20 points
  life_loss: true
agent:
  network: small
  double: false
  munchausen: true
  n_step: 5
  gamma: 0.98
  random_shift: 1
  weight_decay: 0.1
  replay: {kind: prioritized, capacity: 200_000, alpha: 0.5}
  lr: 5e-4
  batch_size: 32
  warmup: 4_000
  train_every: 4
  target_every: 500
  epsilon: {kind: linear, start: 1.0, end: 0.02, steps: 20_000}
  n_envs: 4
  workers: 1
train: {steps: 200_000, stop_at: 500, eval_every: 15_000, eval_episodes: 8}
reference: {random: 170}
