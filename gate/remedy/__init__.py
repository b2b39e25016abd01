"""What makes a model fairer: an instruction, per-group offsets, and training with a penalty."""

from pathlib import Path

__path__.append(str(Path(__file__).with_name("_released")))  # so that `gate.remedy._training_set` still imports
