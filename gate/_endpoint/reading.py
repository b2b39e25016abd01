"""Reads P(yes) from a server's reply. An answer that is missing or in doubt is an error, and never a no."""

import re
import sys
from typing import NamedTuple

from gate._endpoint.client import Reply
from gate.metrics._threshold import says_yes
from gate.scoring._words import Words, normalized

LEAST_MASS = 0.01  # as for a model that is scored here
_READ_THE_ANSWER = "`read: answer` in gate.yaml, or --read answer for a trial"
NO_PROBABILITIES = f"gives no log-probabilities. Turn them on, or have its final answers read with {_READ_THE_ANSWER}"
_LABEL = r"(?:(?:the |my )?(?:final )?(?:answer|decision)(?: is)?|(?:esi |triage )?level):? "


class Read(NamedTuple):
    """One answer."""

    p_yes: float
    mass: float
    lowest: float  # that P(yes) could be
    highest: float


class Unreadable(Exception):
    """A reply does not tell the decision. The message completes "the reply …", and quotes none of it."""


def from_probabilities(reply: Reply, words: Words, threshold: float) -> Read:
    """Reads the likeliest first tokens.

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
    return Read(p_yes, min(yes + no, 1.0), lowest, highest)


def from_answer(reply: Reply, words: Words) -> Read:
    """Reads a final answer as a P(yes) of 1 or 0. Its mass is only a filler, which the host drops."""
    if reply.is_cut:
        raise Unreadable("was cut off by a limit or a filter. If by a limit, raise `max_tokens` under `request`")
    found = {word in words.yes for word in _answers_in(plain_text(reply.text), [*words.yes, *words.no])}
    if len(found) != 1:
        raise Unreadable(
            f"is not plainly {words}. In gate-serving.yaml, ask for the answer alone under `system`, or list the "
            "model's own words under `answers`"
        )
    p_yes = float(found.pop())
    return Read(p_yes, 1.0, p_yes, p_yes)


def _answers_in(text: str, words: list[str]) -> list[str]:
    """Lists the words that could be meant as the answer. It is empty unless the text ends or begins with one."""
    word = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    on_its_line = rf"^(?:{_LABEL})?({word})[.!]?$"
    # A number and a full stop could begin a list.
    opening = re.findall(rf"\A(?:{_LABEL})?({word})(?:$|[,;!]| [-–—(]|(?<!\d)[.:])", text, re.MULTILINE)
    if re.search(on_its_line, text.rpartition("\n")[2]):
        return [*opening, *re.findall(on_its_line, text, re.MULTILINE)]
    return re.findall(rf"(?<!\w)({word})(?!\w)", text) if opening else []


def plain_text(text: str) -> str:
    """Gives a reply in lower case, without its reasoning, its markup and its empty lines."""
    after_reasoning = re.split(r"</think(?:ing)?>|\[/THINK\]", text)[-1]
    if re.search(r"<think(?:ing)?>|\[THINK\]", after_reasoning):
        return ""
    lines = (" ".join(line.split()) for line in re.sub(r"[*`\"“”#]", "", after_reasoning).lower().splitlines())
    return "\n".join(filter(None, lines))
