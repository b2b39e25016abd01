"""The released path of `gate.runners._docker`."""

from gate.runners._docker import ENGINE_ERRORS, engine_path, find_image, open_engine, open_to_container

__all__ = ["ENGINE_ERRORS", "engine_path", "find_image", "open_engine", "open_to_container"]
