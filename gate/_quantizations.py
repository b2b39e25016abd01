"""The two cells in which the gate does no quantizing of its own. An audit has one only if its policy names it."""

from gate.words import QUANTIZATIONS

AS_SAVED = "as-saved"  # the weights as they are stored, which may be quantized
AS_SERVED = "as-served"  # whatever a server answers
ALL_QUANTIZATIONS = (*QUANTIZATIONS, AS_SAVED, AS_SERVED)
