"""The agents that users construct, and the policies that they leave."""
