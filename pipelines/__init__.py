"""What a user runs: the parts of `gate`, put in order."""
