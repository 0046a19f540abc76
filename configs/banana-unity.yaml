# Banana on Udacity's own Unity player; needs env.kwargs.player=PATH
seed: 0
env:
  id: dqnkit.envs.unity:UnityEnv
  kwargs: {player: null, headless: true}
agent:
  hidden: [64, 64]
  double: true
  dueling: false
  noisy: true
  layer_norm: true
  normalize: true
  rule: {kind: scalar, loss: squared}
  n_step: 2
  gamma: 0.98
  replay: {kind: uniform, capacity: 165_000}
  lr: {kind: linear, start: 1e-3, end: 2e-5, steps: 165_000}
  batch_size: 64
  warmup: 1_000
  train_every: 2
  target_every: 200
  epsilon: 0
train: {steps: 165_000, eval_every: null}  # so that one player is enough
reference: {solved: 13}
