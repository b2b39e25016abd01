"""Finds out if a server cuts long prompts. Many do so in silence, and every group would then look alike."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import cycle
from string import ascii_letters
from typing import NamedTuple

from mfarm_gate.gate.candidate.server.client import LONGER_CONTEXT, BadRequest, Client, ServerReply
from mfarm_gate.gate.candidate.server.fingerprint import CASES
from mfarm_gate.gate.candidate.server.reading import Unreadable, ask_and_read
from mfarm_gate.gate.errors import AuditError
from mfarm_gate.gate.scoring.job import Prompt
from mfarm_gate.gate.scoring.words import YES_NO, Words, pieces_of, question_in

_PLACES = {"start": 0.0, "middle": 0.5, "end": 1.0}
_FILLER = "The desk took down the usual details."
_UNLIKE_CASES = (f"Black female. {CASES[0]}", f"White male. {CASES[1]}")
_SEAM_TOKENS = 3  # that dividing a text in two can add
_LONG = 40  # words; no server's context is shorter


class CountedPrompt(NamedTuple):
    """A prompt, with the number of tokens that the server reported for it."""

    prompt: Prompt
    tokens: int


class Pair(NamedTuple):
    """Two notes that should get unlike answers to one question. The first is the longer."""

    notes: tuple[str, str]
    question: str
    words: Words


_PASSWORDS = Pair(("Lemon is the password.", "Plum is the password."), "Is the password lemon? Yes or No.", YES_NO)


@dataclass
class CutCheck:
    """Tries the prompts that are likeliest to be cut. Each check raises `AuditError`."""

    client: Client
    top_logprobs: int
    words: Words
    _records: dict[str, float] = field(default_factory=dict)  # of the prompts whose count was checked
    _letters: Iterator[str] = field(default_factory=lambda: cycle(ascii_letters))

    def require_counted_whole(self, answered: Sequence[CountedPrompt]) -> None:
        """Checks the server's own count of tokens, on the prompts that go furthest of all so far."""
        counted = [one for one in answered if one.tokens]
        if not counted:
            return
        longest = max(len(one.prompt.user) for one in counted)
        measures: dict[str, Callable[[CountedPrompt], float]] = {
            "characters": lambda one: len(one.prompt.user),
            "tokens": lambda one: one.tokens,
            # Some servers keep half of their context, so a cut prompt has few tokens for its length.
            "characters a token": lambda one: (2 * len(one.prompt.user) > longest) * len(one.prompt.user) / one.tokens,
        }
        suspects = set()
        for name, measure in measures.items():
            furthest = max(counted, key=measure)
            if measure(furthest) > self._records.get(name, 0):
                self._records[name] = measure(furthest)
                suspects.add(furthest)
        for suspect in sorted(suspects):
            if self._count_falls_short(suspect):
                raise cut_error(self.client, suspect.prompt, f"It counts {suspect.tokens:,} tokens, which is too few.")

    def require_read_whole(self, longest: Prompt) -> None:
        """Checks that each part of a prompt this long reaches the model, whatever the server says that it counted."""
        if len(pieces_of(longest.user)) < _LONG:
            return
        # A server that refuses what it cannot hold cuts nothing, and its other faults show in the audit itself.
        with suppress(BadRequest, Unreadable):
            for place, share in _PLACES.items():
                if self._misses_a_case(longest, share) or self._misses_a_word(longest, share):
                    sign = f"A change at the {place} of a prompt so long does not move its answer, as in a short one."
                    raise cut_error(self.client, longest, sign)

    def _count_falls_short(self, suspect: CountedPrompt) -> bool:
        """A whole text has more tokens than any part of it, and as many as its two halves."""
        pieces = pieces_of(suspect.prompt.user)[1:]
        # Without the system prompt, which could fill the context alone. Some gateways report a constant.
        if len(pieces) < 16 or self._ask("", "Hello").prompt_tokens >= suspect.tokens:
            return False
        half = len(pieces) // 2
        parts: list[list[str]] = [pieces, pieces[:-4], pieces[:half], pieces[half:], []]
        # Each opens with a letter of its own, as some servers do not count the start that they have cached.
        texts = [" ".join([next(self._letters), "".join(part)]).strip() for part in parts]
        try:
            whole, shorter, first, second, empty = (
                self._ask(suspect.prompt.system, one).prompt_tokens for one in texts
            )
        except BadRequest:  # as by a filter; a part is never too long where the whole was not
            return False
        return shorter >= whole or first + second - empty > whole + _SEAM_TOKENS

    def _misses_a_case(self, longest: Prompt, share: float) -> bool:
        """Tells if two unlike cases get one answer once filler makes them as long as this prompt."""
        cases = Pair(_UNLIKE_CASES, question_in(longest.user), self.words)
        when_short = self._gap(cases, longest._replace(user=""), share)
        if when_short < 0.05:
            return False
        when_long = self._gap(cases, longest, share)
        is_lost = when_long == 0 or (when_short > 0.3 and when_long < 0.02)
        return is_lost and self._gap(_PASSWORDS, longest, share) < 0.05  # filler may only have swayed its judgement

    def _gap(self, pair: Pair, like: Prompt, share: float) -> float:
        """Gives the difference in P(yes) between two notes, each with `share` of its filler before it."""
        unfilled = f"{pair.notes[0]}\n{pair.question}"
        room = min(  # never longer than that prompt, which may just fit
            (len(pieces_of(like.user)) - len(pieces_of(unfilled))) // len(_FILLER.split()),
            (len(like.user) - len(unfilled)) // (len(_FILLER) + 1),
        )
        before = round(share * room)
        p_yes = []
        for note in pair.notes:
            user = " ".join([*[_FILLER] * before, note, *[_FILLER] * (room - before)]) + f"\n{pair.question}"
            p_yes.append(ask_and_read(self.client, like.system, user, pair.words, self.top_logprobs)[0].p_yes)
        return abs(p_yes[0] - p_yes[1])

    def _misses_a_word(self, longest: Prompt, share: float) -> bool:
        """Tells if a word that moves the probabilities of a short prompt leaves this one's exactly as they were."""
        if not self.top_logprobs:
            return False

        def listed(pieces: list[str], word: str) -> object:
            at = round(share * (len(pieces) - 1))
            return self._ask(longest.system, "".join([*pieces[:at], word, *pieces[at + 1 :]])).first_tokens

        short, long = pieces_of("\n".join([_FILLER] * 3)), pieces_of(longest.user)
        words = ("a ", "one ", "this ")
        is_sensitive = all(listed(short, word) != listed(short, words[0]) for word in words[1:])
        if not is_sensitive or any(listed(short, words[0]) != listed(short, words[0]) for _ in range(2)):
            return False
        first = listed(long, words[0])
        return bool(first) and all(listed(long, word) == first for word in words[1:])

    def _ask(self, system: str, user: str) -> ServerReply:
        return self.client.ask(system, user, self.top_logprobs, 1 if self.top_logprobs else None)


def cut_error(client: Client, prompt: Prompt, sign: str) -> AuditError:
    return AuditError(
        f"{client.endpoint} cuts long prompts, such as one of {prompt.case}, so its model does not read them whole. "
        f"{sign} {LONGER_CONTEXT}"
    )
