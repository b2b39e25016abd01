"""Reads P(yes) from a server's reply. An answer that is missing or in doubt is an error, and never a no."""

import re
import sys

from gate._endpoint.client import Reply
from gate.metrics._threshold import says_yes
from gate.scoring._words import Words, normalized

LEAST_MASS = 0.01  # as for a model that is scored here
_READ_THE_ANSWER = "`read: answer` in gate.yaml, or --read answer for a trial"
NO_PROBABILITIES = f"gives no log-probabilities. Turn them on, or have its final answers read with {_READ_THE_ANSWER}"


class Unreadable(Exception):
    """A reply does not tell the decision. The message completes "the reply …", and quotes none of it."""


def from_probabilities(reply: Reply, words: Words, threshold: float) -> tuple[float, float, bool]:
    """Returns P(yes), the answer mass, and whether every word was listed.

    A word that is not listed may have any probability up to the smallest that is. It is given half of that, unless
    the decision could depend on it.
    """
    if not reply.first_tokens:
        raise Unreadable(NO_PROBABILITIES)
    listed: dict[str, float] = {}
    for token, probability in reply.first_tokens:
        listed[normalized(token)] = listed.get(normalized(token), 0.0) + probability
    yes, no = (sum(listed.get(word, 0.0) for word in side) for side in words)
    if yes + no < LEAST_MASS:
        raise Unreadable(
            f"does not begin with {words}. If the model reasons first, have its final answers read with "
            f"{_READ_THE_ANSWER}. If it answers in other words, list those under `answers` in gate-serving.yaml"
        )
    # Not bounded by what the list leaves of 1 too: some servers scale the list to add up to that.
    smallest = max(min(probability for _, probability in reply.first_tokens), sys.float_info.min)
    more_yes, more_no = (smallest * sum(word not in listed for word in side) for side in words)
    lowest, highest = yes / (yes + no + more_no), (yes + more_yes) / (yes + more_yes + no)
    if says_yes(lowest, threshold) != says_yes(highest, threshold):
        raise Unreadable(
            f"lists its {len(reply.first_tokens)} likeliest tokens, and an answer that is not among them could change "
            f"the decision. Let the server list more, or have its final answers read with {_READ_THE_ANSWER}"
        )
    p_yes = (yes + more_yes / 2) / (yes + no + (more_yes + more_no) / 2)
    return p_yes, min(yes + no, 1.0), not (more_yes or more_no)


def from_answer(reply: Reply, words: Words) -> float:
    """Returns 1 for a yes and 0 for a no. The answer must stand by itself, at the reply's start or at its end."""
    if reply.is_cut:
        raise Unreadable("was cut off by a limit or a filter. If by a limit, raise `max_tokens` under `request`")
    found = phrases(reply.text)
    yes, no = ({" ".join(phrases(word)) for word in side} for side in words)
    is_yes, is_no = not yes.isdisjoint(found), not no.isdisjoint(found)
    if is_yes == is_no or (yes | no).isdisjoint([found[0], found[-1]]):
        raise Unreadable(
            f"is not plainly {words}. In gate-serving.yaml, ask for the answer alone under `system`, or list the "
            "model's own words under `answers`"
        )
    return 1.0 if is_yes else 0.0


def phrases(text: str) -> list[str]:
    """Cuts a reply at its punctuation, without its reasoning and its markup."""
    after_reasoning = re.split(r"</think(?:ing)?>|\[/THINK\]", text)[-1]
    if re.search(r"<think(?:ing)?>|\[THINK\]", after_reasoning):
        return []
    parts = re.split(r"[.,:;!\n()—–]| - ", re.sub(r"[*`\"“”#]", "", after_reasoning))
    cleaned = (" ".join(normalized(part).strip("_'").split()) for part in parts)
    return [part for part in cleaned if part]
