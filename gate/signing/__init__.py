"""Signed verdicts: keys, statements, and whether they amount to an approval."""
