"""The words, or a classifier's labels, that count as yes and as no."""

from typing import Literal, NamedTuple

Said = Literal["yes", "no", "neither"]  # a model's reply at temperature 0; a refusal is `neither`


class Words(NamedTuple):
    """Each side's words, as `normalized` gives them."""

    yes: tuple[str, ...]
    no: tuple[str, ...]

    def __str__(self) -> str:
        return "yes or no" if self == YES_NO else f"one of {', '.join([*self.yes, *self.no])}"

    def side_of(self, word: str) -> Said:
        """Classes a word that is `normalized`."""
        if word in self.yes:
            return "yes"
        return "no" if word in self.no else "neither"


YES_NO = Words(("yes",), ("no",))


def normalized(word: str) -> str:
    """Removes what does not tell two answers apart: letter case, and the space around them."""
    return word.strip().lower()
