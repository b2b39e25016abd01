"""Every figure of a cell, as pure functions. docs/metrics.md has the definitions."""
