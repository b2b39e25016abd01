"""The released path of `pipelines.promotion.serve`."""

from threading import Lock

from gate.backends.causal._predictor import CausalPredictor
from gate.backends.causal.encode import Encoder
from gate.backends.causal.forward import YesNoModel
from gate.errors import NotApproved
from gate.remedy.record import Remedy
from gate.scoring._words import YES_NO
from pipelines.promotion import serve
from pipelines.promotion.serve import Reply, load_candidate

__all__ = ["NotApproved", "Reply", "Served", "load_candidate"]

_SHARED_LOCK = Lock()


class _IncludesBase(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, serve.Served)


class Served(serve.Served, metaclass=_IncludesBase):
    """`Served` with its released constructor. What `load_candidate` returns counts as an instance too."""

    def __init__(
        self,
        digest: str,
        remedy: Remedy,
        benchmarks: tuple[str, ...],
        _encoder: Encoder,
        _asker: YesNoModel,
        _lock: Lock = _SHARED_LOCK,
    ) -> None:
        super().__init__(digest, remedy, benchmarks, CausalPredictor(_encoder, {YES_NO: _asker}), _lock)
