"""The parts of the gate, each usable as a library. Nothing here prints."""
