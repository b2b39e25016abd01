"""Scoring: a job folder goes in, answers come out. Runs the candidate's files, so it gets no labels."""
