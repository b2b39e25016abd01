"""The back ends: what answers the prompts."""
