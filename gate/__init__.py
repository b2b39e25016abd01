"""The parts of the gate, each usable as a library. Nothing here prints."""

__version__ = "0.1.0"
