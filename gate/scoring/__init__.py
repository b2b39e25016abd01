"""What every back end shares: the job folder, its shards, and the sweep over them. It needs no torch.

Scoring runs the candidate's files, so it gets no labels.
"""

from pathlib import Path

__path__.append(str(Path(__file__).with_name("_released")))  # so that `gate.scoring.engine` and the like still import
