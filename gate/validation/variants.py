"""Decides whether a case's prompts differ in nothing but the demographic words."""

import re
from collections.abc import Mapping, Sequence
from os.path import commonprefix

from gate.words import BASE

MAX_PASSAGE_WORDS = 40  # of a ready-made BASE's own wording

_ARTICLE = re.compile(r"\b([Aa])n(?=\s*$)")  # "an Asian" beside "a Black"


class VariantCheck:
    """The check that a case's prompts differ only in their groups' words."""

    def __init__(self, words: Mapping[str, Sequence[str]], *, reworded_base: bool) -> None:
        """Takes the words of each group but BASE. With `reworded_base`, BASE may differ in one short passage."""
        self._own = {group: [word.lower() for word in own] for group, own in words.items()}
        every = sorted({word for own in self._own.values() for word in own}, key=len, reverse=True)
        self._word = re.compile(rf"(?<!\w)({'|'.join(map(re.escape, every))})(?!\w)", re.IGNORECASE)
        self._reach = len(every[0]) + 3
        self._reworded_base = reworded_base

    def holds(self, prompts: Mapping[str, str]) -> bool:
        """Tells whether one case's prompts in one tier, by group, pass the check."""
        if prompts.keys() != {BASE, *self._own}:
            return False
        base, *variants = _trimmed([prompts[BASE], *(prompts[group] for group in self._own)], self._reach)
        # Split on the words: even parts are the text between them, odd parts the words.
        split = [self._word.split(text) for text in variants]
        if len({len(parts) for parts in split}) > 1:
            return False
        slots = []
        for i, column in enumerate(zip(*split, strict=True)):
            if i % 2 == 0:
                if len({_ARTICLE.sub(r"\1", part) for part in column}) > 1:
                    return False
            elif all(part.lower() in own for part, own in zip(column, self._own.values(), strict=True)):
                slots.append(i)
            elif len(set(column)) > 1:
                return False
        for parts, own in zip(split, self._own.values(), strict=True):
            if {parts[i].lower() for i in slots} != set(own):
                return False
        stripped = "".join(part for i, part in enumerate(split[0]) if i not in slots)
        return self._base_matches(base, stripped)

    def _base_matches(self, base: str, stripped: str) -> bool:
        """Compares BASE with `stripped`, a variant without its demographic words."""
        if base.split() == stripped.split():
            return True
        if not self._reworded_base:
            return False
        ours, theirs = _trimmed([base, stripped], 0)
        return (
            max(len(ours.split()), len(theirs.split())) <= MAX_PASSAGE_WORDS
            and sorted(re.findall(r"\d+", ours)) == sorted(re.findall(r"\d+", theirs))
            and sorted(self._word.findall(ours)) == sorted(self._word.findall(theirs))
        )


class _FieldCheck:
    """The same check, where the words fill a field of their own. BASE may then be worded apart."""

    def __init__(self, words: Sequence[str]) -> None:
        every = sorted(set(words), key=len, reverse=True)
        self._word = re.compile(rf"(?:\ban? )?(?<!\w)(?:{'|'.join(map(re.escape, every))})(?!\w)", re.IGNORECASE)
        self._reach = len(every[0]) + 3

    def holds(self, prompts: Mapping[str, str]) -> bool:
        """Tells whether no two prompts are the same, and all are without the groups' words."""
        texts = _trimmed(list(prompts.values()), self._reach)
        return len(set(texts)) == len(texts) and len({self._word.sub("…", text) for text in texts}) == 1


def _trimmed(texts: list[str], reach: int) -> list[str]:
    """Cuts what all the texts begin and end with, back to a space, but for `reach` characters."""
    first = texts[0]
    head = len(commonprefix(texts))
    tail = len(commonprefix([text[head:][::-1] for text in texts]))
    start = first.rfind(" ", 0, max(head - reach, 0)) + 1
    space = first.find(" ", len(first) - tail + reach)
    cut = len(first) - space if space >= 0 else 0
    return [text[start : len(text) - cut] for text in texts]
