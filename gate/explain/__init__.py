"""Findings, problems and notes as sentences."""
