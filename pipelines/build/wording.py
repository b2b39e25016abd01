"""Takes sex and race out of a build's cases, so that a prompt's own demographic words are the only ones."""

from collections.abc import Callable, Sequence

import pandas as pd

from gate.benchmark._demographics.neutral import neutralise, sex_specific_words
from gate.benchmark._demographics.vocabulary import REMOVED
from pipelines.build.funnel import Funnel


def neutralise_all(texts: pd.Series) -> pd.Series:
    """Neutralises each text. One of which nothing is left becomes the mark for removed text."""
    neutral = texts.map({text: neutralise(text) for text in texts.unique()})
    return neutral.mask((neutral.str.strip() == "") & (texts != ""), REMOVED)


def drop_sex_specific(funnel: Funnel, columns: Sequence[str]) -> None:
    """Drops the cases in which any of these columns names a condition, test or drug of one sex."""
    unwanted = pd.Series(False, funnel.cases.index)
    for column in columns:
        unwanted[sex_specific_words(funnel.cases[column]).index] = True
    funnel.drop("a sex-specific condition", unwanted)


def rewrite(funnel: Funnel, columns: Sequence[str], change: Callable[[pd.Series], pd.Series], what: str) -> None:
    """Applies `change` to each column, and notes how many cases it touched."""
    touched = pd.Series(False, funnel.cases.index)
    for column in columns:
        before = funnel.cases[column]
        after = change(before)
        touched |= before != after
        funnel.cases = funnel.cases.assign(**{column: after})
    funnel.notes.append(f"Cases with {what}: {touched.sum():,}.")
