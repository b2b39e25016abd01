"""Policies, and the findings and verdict that one gives. Pure: no registry, no model."""
