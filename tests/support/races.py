"""The race between an alias and a rename, made to happen, on any of the guard's databases."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from mlflow.exceptions import MlflowException

from mfarm_gate.gate.registry import guard


def assert_rename_waits(store, governed, monkeypatch):
    """Starts a rename to the `governed` name between the guard's check of an alias and its write, and the reverse."""
    with ThreadPoolExecutor(1) as pool:

        def during(check, call, *args):
            started, original = [], getattr(guard, check)

            def checking(*own):
                reason = original(*own)
                started.append(pool.submit(call, *args))
                wait(started, 1)  # unless it has to wait for this check's write, it ends well within that
                return reason

            monkeypatch.setattr(guard, check, checking)
            return started

        free = f"free-{governed}"
        store.create_registered_model(free)
        store.create_model_version(free, "s3://models/1")
        renames = during("_why_not_serve", store.rename_registered_model, free, governed)
        store.set_registered_model_alias(free, "champion", "1")
        with pytest.raises(MlflowException, match="First remove: champion"):
            renames[0].result()

        store.delete_registered_model_alias(free, "champion")
        monkeypatch.setattr(guard, "_why_not_serve", lambda *_: None)  # as for the free name
        aliases = during("_why_not_rename", store.set_registered_model_alias, free, "champion", "1")
        store.rename_registered_model(free, governed)
        with pytest.raises(MlflowException, match="not found"):
            aliases[0].result()
    assert store.get_registered_model(governed).aliases == {}
