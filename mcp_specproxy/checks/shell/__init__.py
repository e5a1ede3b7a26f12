"""Reading shell lines: their commands, what kind each is, and what filters do to their output."""
