"""Tries each thing that an audit needs, and says how to fix what is missing."""
