"""What every back end shares: the job folder, its shards, and the sweep over them. It needs no torch.

Scoring runs the candidate's files, so it gets no labels.
"""
