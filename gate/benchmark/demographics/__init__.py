"""Finds the words by which English clinical text gives away a patient's sex or race."""
