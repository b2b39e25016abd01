"""Asks a model through an OpenAI-compatible server, from the audit's own process."""
