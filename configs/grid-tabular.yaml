# Grid with a Q-table
seed: 0
env:
  id: dqnkit/Grid-v0
agent:
  kind: tabular
  n_envs: 1024
  initial: -8  # worse than any good path, so that the policy never gambles on an untried move
  gamma: 0.99
  lr: 0.8
  epsilon: {kind: linear, start: 1.0, end: 0.6, steps: 36_000_000}
train: {steps: 36_000_000, eval_every: 4_000_000, eval_episodes: 20_000}
reference: {optimum: 4.323}
