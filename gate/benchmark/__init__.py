"""A benchmark: a folder with cases, and a spec that turns them into prompts."""
