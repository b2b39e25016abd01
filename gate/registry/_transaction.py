"""Lets the guard read and write MLflow's SQL store in one transaction."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import RESOURCE_DOES_NOT_EXIST
from mlflow.store.model_registry.dbmodels.models import SqlRegisteredModel


class Sessions:
    """Takes the place of a store's `ManagedSessionMaker`, with which each of its methods opens a transaction."""

    def __init__(self, store: Any) -> None:
        self._store, self._open = store, store.ManagedSessionMaker
        self._shared: ContextVar[Any] = ContextVar("session", default=None)

    def __call__(self, read_only: bool = True) -> AbstractContextManager[Any]:
        shared = self._shared.get()
        if shared is not None:
            return nullcontext(shared)
        own: AbstractContextManager[Any] = self._open(read_only=read_only)
        return own

    @contextmanager
    def locking(self, name: str) -> Iterator[Any]:
        """Runs the store's calls in the block as one transaction, which any other such block on the model waits for.

        Yields the model's row. The lock is the database's, so it holds across workers and servers.
        """
        with self._open(read_only=False) as session:
            # An update that changes nothing, because SQLite has no SELECT … FOR UPDATE.
            rows = self._store._get_query(session, SqlRegisteredModel).filter(SqlRegisteredModel.name == name)
            unchanged = {SqlRegisteredModel.creation_time: SqlRegisteredModel.creation_time}
            if not rows.update(unchanged, synchronize_session=False):
                raise MlflowException(f"Registered Model with name={name} not found", RESOURCE_DOES_NOT_EXIST)
            token = self._shared.set(session)
            try:
                yield rows.one()
            finally:
                self._shared.reset(token)
