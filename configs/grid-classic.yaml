# Grid with the original project's Q-table recipe, as a baseline
seed: 0
env:
  id: dqnkit/Grid-v0
agent:
  kind: tabular
  n_envs: 1024  # this and the budget are grid-tabular's
  initial: 0
  gamma: 0.99
  lr: 0.1
  # 0.01 + 0.99 exp(-0.001 episode)
  epsilon: {kind: exponential, start: 1.0, end: 0.01, decay: 0.9990005, per: episode, asymptotic: true}
train: {steps: 36_000_000, eval_every: 4_000_000, eval_episodes: 20_000}
reference: {optimum: 4.323}
