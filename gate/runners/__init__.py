"""Where scoring runs. A runner takes a job folder and fills an answers folder."""

from pathlib import Path

__path__.append(str(Path(__file__).with_name("_released")))  # so that `gate.runners.engine` still imports
