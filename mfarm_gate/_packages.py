"""The gate's code is in the packages `gate` and `pipelines`, and a user's project may have its own of those names."""

import sys
from importlib.util import find_spec
from pathlib import Path


def require_own_packages() -> None:
    """Raises `ImportError` if importing either name would give other code than the gate's."""
    for name in ("gate", "pipelines"):
        own = (Path(__file__).parents[1] / name / "__init__.py").resolve()
        found = _place_of(name)
        if found is None:
            raise ImportError(f"mfarm-gate's package '{name}' is missing. Install mfarm-gate again.", name=name)
        if Path(found).resolve() != own:
            raise ImportError(
                f"Your own '{name}' ({found}) hides mfarm-gate's package of that name ({own.parent}). Rename yours, "
                "or use the `mfarm-gate` command, which runs in a process of its own.",
                name=name,
            )


def _place_of(name: str) -> str | None:
    """Finds the file or folder that `import name` would use, without running it."""
    module = sys.modules.get(name)
    if module is not None:
        return getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), "already imported")
    spec = find_spec(name)
    if spec is None:
        return None
    return spec.origin or next(iter(spec.submodule_search_locations or ()), None)
