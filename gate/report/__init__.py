"""An audit, for people to read."""
