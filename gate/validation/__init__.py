"""Great Expectations suites for prompts and predictions."""
