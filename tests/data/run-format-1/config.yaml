seed: 0
env:
  id: CartPole-v1
  kwargs: null
  wrappers: []
  preprocess: []
  reward: []
  buttons: null
  life_loss: false
  patience: null
agent:
  kind: dqn
  network: mlp
  hidden:
  - 8
  double: true
  dueling: true
  noisy: false
  layer_norm: true
  normalize: true
  rule:
    kind: scalar
    loss: squared
    delta: null
  n_step: 3
  gamma: 0.99
  replay:
    kind: prioritized
    capacity: 200
    alpha: 0.6
    beta: 0.4
    beta_steps: 200000
    floor: 1e-06
  optimizer:
    kind: adam
    beta1: 0.9
    beta2: 0.999
    eps: 1e-08
  lr:
    kind: linear
    start: 0.001
    end: 0.0001
    steps: 100000
    per: step
  batch_size: 8
  max_grad_norm: null
  warmup: 120
  train_every: 4
  gradient_steps: 1
  target_every: 50
  tau: 1.0
  epsilon:
    kind: linear
    start: 1.0
    end: 0.03
    steps: 20000
    per: step
  exploration: null
  n_envs: 1
  workers: 0
  device: auto
  precision: auto
train:
  steps: 300
  episodes: null
  seconds: null
  stop_at: null
  stop_on: evaluation
  eval_every: 100
  eval_episodes: 2
  log_every: 100
  checkpoint_seconds: null
  report: false
  tensorboard: false
