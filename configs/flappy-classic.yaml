# Flappy with the original project's Q-table recipe, as a baseline
seed: 0
env:
  id: dqnkit/Flappy-v0
  reward: [{death: 1}, {scale: 300}]  # +300 a pipe, -300 a death
agent:
  kind: tabular
  n_envs: 1024  # this and the budget are flappy-tabular's
  bins: [[0, 320, 32], [-485, 485, 97], [-12.5, 22.5, 7]]
  initial: 0
  gamma: 0.4
  lr: 0.95
  epsilon: 0.5
train: {steps: 20_000_000, eval_every: 2_000_000, eval_episodes: 200}
reference: {limit: 1000}
