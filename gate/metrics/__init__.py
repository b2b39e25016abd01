"""Every figure of a cell, as pure functions. docs/method.md has the definitions."""
