# Flappy with a Q-table
seed: 0
env:
  id: dqnkit/Flappy-v0
  reward: [{death: 10}]
agent:
  kind: tabular
  n_envs: 1024
  # A step is 50 px and changes the velocity by 5, so only the height needs fine cells.
  bins: [[25, 375, 7], [-360, 360, 288], [-4.5, 25.5, 6]]
  initial: 0
  gamma: 0.9
  lr: {kind: linear, start: 0.3, end: 0.005, steps: 20_000_000}
  epsilon: 0.05
train: {steps: 20_000_000, eval_every: 2_000_000, eval_episodes: 200}
reference: {limit: 1000}
