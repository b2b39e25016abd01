"""Finds a candidate's files, wherever they are, and names them by digest."""
