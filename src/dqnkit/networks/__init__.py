"""The built-in Q-networks, as plain `nn.Module`s."""
