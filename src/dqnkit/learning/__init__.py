"""The core: it takes experience and gives actions, and knows no env."""
