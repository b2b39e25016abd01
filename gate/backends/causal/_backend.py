"""The causal back end's entry in the table."""

from gate.backends import Backend
from gate.backends.causal._predictor import load_predictor
from gate.backends.causal.engine import CausalScorer

BACKEND = Backend(make_scorer=CausalScorer, load_predictor=load_predictor)
