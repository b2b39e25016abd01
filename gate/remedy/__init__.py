"""What makes a model fairer: an instruction, per-group offsets, and training with a penalty."""
