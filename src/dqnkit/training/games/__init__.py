"""Games of two players or more: self-play, and matches against fixed opponents."""
