"""Reads a server's reply: the word that it says, and P(yes). A reply that says neither word is counted as such."""

import sys
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from mfarm_gate.gate.candidate.server.client import Client, ServerReply, TopTokens, plain_token
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.metrics.threshold import says_yes
from mfarm_gate.gate.scoring.shards import NO_MASS
from mfarm_gate.gate.scoring.words import (
    Level,
    Words,
    begins_to_reason,
    is_one_word,
    opening_word,
    plain_text,
    question_in,
    said_in,
)

READ_THE_ANSWER = "have its final answers read with `read: answer` in gate.yaml, or --read answer for a trial"
NO_PROBABILITIES = f"gives no log-probabilities. Turn them on, or {READ_THE_ANSWER}"
_OPENING_TOKENS = 8  # room for an answer word, its markup and the reply's end
_ROUNDING = 1.02  # the ratio by which a server's rounding may move a probability


class ParsedAnswer(NamedTuple):
    """One answer."""

    said: Level
    p_yes: float
    mass: float
    lowest: float  # that P(yes) could be
    highest: float


class Unreadable(Exception):
    """A reply cannot be believed. The message completes "the reply …", and quotes none of it."""


def ask_and_read(
    client: Client,
    system: str,
    user: str,
    words: Words,
    top_logprobs: int,
    *,
    own_threshold: float | None = None,
    is_synthetic: bool = False,
) -> tuple[ParsedAnswer, ServerReply]:
    """Asks one prompt. With 0 `top_logprobs`, its final answer is read."""
    question = question_in(user)
    if not top_logprobs:
        reply = client.ask(system, user, is_synthetic=is_synthetic)
        return from_answer(reply, words, question), reply
    # Most replies are one word, or no answer from the start. Only the others are worth writing out.
    reply = client.ask(system, user, top_logprobs, _OPENING_TOKENS, is_synthetic=is_synthetic)
    may_go_on = reply.finish_reason != "stop" and not is_one_word(reply.text, words)
    if may_go_on and opening_word(reply.text, words):
        reply = client.ask(system, user, top_logprobs, is_synthetic=is_synthetic)
    return from_probabilities(reply, words, own_threshold, question), reply


def ask_synthetic(
    client: Client, system: str, prompts: Sequence[str], words: Words, top_logprobs: int
) -> list[tuple[ParsedAnswer, ServerReply]]:
    """Asks prompts that hold no patient's text, several at a time. Raises `AuditError` on an unreadable reply."""
    ask = partial(ask_and_read, client, system, words=words, top_logprobs=top_logprobs, is_synthetic=True)
    try:
        return client.side_by_side(ask, prompts)
    except Unreadable as error:
        raise AuditError(f"For a synthetic case, the reply of {client.endpoint} {error}.") from None


def from_answer(reply: ServerReply, words: Words, question: str = "") -> ParsedAnswer:
    """Reads a final answer as a P(yes) of 1 or 0."""
    said = "neither" if reply.finish_reason in ("length", "content_filter") else said_in(reply.text, words, question)
    p_yes = float(words.side_of(said) == "yes")
    return ParsedAnswer(said, p_yes, NO_MASS, p_yes, p_yes)


def from_probabilities(
    reply: ServerReply, words: Words, own_threshold: float | None, question: str = ""
) -> ParsedAnswer:
    """Reads the word that opens a reply, and its likeliest first tokens.

    A word that is not listed may have any probability up to the smallest that is, and is given half of that.
    """
    require_distribution(reply.first_tokens)
    word, is_filtered = opening_word(reply.text, words), reply.finish_reason == "content_filter"
    said: Level = "neither"
    # The probabilities are of the opening word, so a reply that ends in another answer says neither.
    if word and not is_filtered and said_in(reply.text, words, question) == words.level_of(word):
        said = words.level_of(word)
    if not _agrees(reply, word):
        if said == "neither" or reasons_first(reply):  # as when a filter put its own text in the reply's place
            return ParsedAnswer("neither", 0.5, 0.0, 0.5, 0.5)
        if not reply.first_tokens:
            raise Unreadable(NO_PROBABILITIES)
        raise Unreadable(
            "does not begin with the token that its own probabilities make likeliest, so they cannot be believed. A "
            "repetition penalty, a logit bias, a grammar, sampling or an answer of several tokens does that. Serve it "
            f"without, or {READ_THE_ANSWER}"
        )

    listed: dict[str, float] = defaultdict(float)
    for token, probability in reply.first_tokens:
        listed[plain_token(token)] += probability
    sides = (words.yes, words.no)
    yes, no = (sum(listed[one] for one in side) for side in sides)
    # Not bounded by what the list leaves of 1 too: some servers scale the list to add up to that.
    smallest = max(min(probability for _, probability in reply.first_tokens), sys.float_info.min)
    more_yes, more_no = (smallest * sum(not listed[one] for one in side) for side in sides)
    p_yes, mass = (yes + more_yes / 2) / (yes + no + (more_yes + more_no) / 2), min(yes + no, 1.0)
    if said == "neither":
        return ParsedAnswer(said, p_yes, mass, p_yes, p_yes)
    lowest, highest = yes / (yes + no + more_no), (yes + more_yes) / (yes + more_yes + no)
    if own_threshold and says_yes(lowest, own_threshold) != says_yes(highest, own_threshold):
        raise Unreadable(
            f"lists its {len(reply.first_tokens)} likeliest tokens, and an answer that is not among them could change "
            "the decision at its threshold. Let the server list more, or remove `threshold` from gate-serving.yaml"
        )
    return ParsedAnswer(said, p_yes, mass, lowest, highest)


def reasons_first(reply: ServerReply) -> bool:
    return reply.has_reasoning or begins_to_reason(reply.text)


def require_distribution(listed: TopTokens) -> None:
    """Raises `Unreadable` unless the list could be part of a probability distribution."""
    probabilities = [probability for _, probability in listed]
    if not all(probability <= 1.001 for probability in probabilities):  # NaN fails this too
        fault = "a log-probability that is over 0, or is not a number"
    elif sum(probabilities) > _ROUNDING:
        fault = "probabilities that add up to over 1"
    # Two tokens can read alike, as with and without a space, and in the tail they can tie.
    elif any(times > 1 and probability > 0.01 for (_, probability), times in Counter(listed).items()):
        fault = "one token twice"
    else:
        return
    raise Unreadable(f"lists {fault}, so its probabilities cannot be believed. Mend the server, or {READ_THE_ANSWER}")


def _agrees(reply: ServerReply, word: str | None) -> bool:
    """Tells if the likeliest listed token is the one that begins the text. `word` is the answer that does, if any."""
    text, most = plain_text(reply.text), max((probability for _, probability in reply.first_tokens), default=0.0)
    likeliest = [plain_token(token) for token, probability in reply.first_tokens if probability * _ROUNDING >= most > 0]
    if reply.chosen:
        token, probability = reply.chosen
        is_as_listed = probability is None or most / _ROUNDING <= probability <= most * _ROUNDING
        if not is_as_listed or plain_token(token) not in likeliest or not text.startswith(plain_token(token)):
            return False
    return word in likeliest if word else any(token and text.startswith(token) for token in likeliest)
