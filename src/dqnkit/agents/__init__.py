"""The agents that users construct, and the parts that decide what they do."""
