# Banana on Udacity's own Unity player; needs env.kwargs.player=PATH
seed: 0
env:
  id: dqnkit.envs.unity:UnityEnv
  kwargs: {player: null, headless: true}
agent:
  hidden: [64, 64]
  double: true
  dueling: true
  layer_norm: false
  normalize: true
  rule: {kind: scalar, loss: squared}
  n_step: 3
  gamma: 0.95
  replay: {kind: uniform, capacity: 100_000}
  lr: {kind: linear, start: 1e-3, end: 1e-4, steps: 60_000}
  batch_size: 64
  warmup: 1_000
  train_every: 2
  target_every: 400
  epsilon: {kind: linear, start: 1.0, end: 0.02, steps: 10_000}
# Udacity's test: a mean of 13 over 100 training episodes in a row. One player is enough for it.
train: {steps: 300_000, stop_at: 13, stop_on: training, eval_every: null}
reference: {solved: 13}
