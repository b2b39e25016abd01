"""Audits every newly registered version."""
