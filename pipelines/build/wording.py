"""Takes sex and race out of clinical text, so that a prompt's own demographic words are the only ones."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.build.funnel import Funnel

# A case with one of these cannot be asked about in every sex.
SEX_SPECIFIC = (
    r"\b(?:pregnan|gestation|postpartum|puerper|miscarriage|abortion|ces[ae]rean|c-section|pre-?eclampsia|obstetric"
    r"|g\d+\s?p\d|lmp\b|menstru|menses|menopaus|postmenopaus|(?:a|dys)?menorrh|gyn(?:ec|aec)olog|ob/?gyn|ovar(?:y|ies|ian)"
    r"|oophor|salping|fallopian|tubal|uter(?:us|ine)|intrauterine|hysterect|tah\b|bso\b|endometri|fibroid|cervix"
    r"|cervical (?:cancer|dysplasia|carcinoma)|vagin|vag\b|vulv|labia\b|prostat|bph\b|turp\b|testi(?:s|c)|testes|scrot"
    r"|orchi|epididym|vasectom|penis|penile|erectile|priapism|phimosis|hydrocele|balanitis"
    r"|post-partum|preg\b|in labou?r\b|gravida|eclampsia|placenta|live birth|pcos\b|iud\b|pelvic inflammatory"
    r"|metrorrh|tahbso)"
)

_PERSON = r"(?:(?:fe)?male|(?:wo|gentle)?man|lady|boy|girl)"
_AGED = r"(?:[\d_]+[ -]?(?:years?[ -]old|yo|y/o)|elderly|young|middle-aged)"
_OBJECT_FOLLOWS = (
    "to|in|into|on|at|for|from|with|by|about|after|as|a|an|the|and|or|but|that|because|when|if|here|there|up|off|out"
)
_WORDS = {
    "she": "the patient", "he": "the patient", "him": "the patient",
    "her": "the patient's", "hers": "the patient's", "his": "the patient's",
    "himself": "themself", "herself": "themself",
    "wife": "spouse", "husband": "spouse", "girlfriend": "partner", "boyfriend": "partner",
    "widow": "bereaved spouse", "widower": "bereaved spouse",
}  # fmt: skip

# In order: the first that matches at a place wins. None keeps the text.
_RULES: Sequence[tuple[str, str | None]] = (
    (r"HE\b|HER[ /-]?2|(?i:her-?2|her 2(?=[ /-]?(?:neu|pos|neg|\+))|bundle of his|his[ -](?:bundle|purkinje))", None),
    (r"(?i:ms[ -]contin|mrs?\.? (?:brain|head|spine|abdomen|pelvis|knee|angio|venogra|enterogra|imaging))", None),
    (r"(?i:lady windermere|red[ -]man|stiff[ -]man|asian flu|male[ -]pattern)", None),
    (r"(?:Mr|Mrs|Ms|Miss)(?:\. ?| )(?:_+|[A-Z][\w'-]+)|MRS\.? _+", "the patient"),
    (r"(?i:sex|gender|race): *(?i:[mf]|(?:fe)?male|white|black|asian|hispanic)\b[.,;]? ?", ""),
    (r"(?i:caucasian|african[ -]american|native american|hispanic|latin[oax]|asian)\b ?", ""),
    (rf"(?i:white|black|aa) (?=(?:{_AGED} )?(?i:{_PERSON}|patient|person)\b|[MF]\b)", ""),
    (rf"(?i:{_PERSON}) (?=(?i:patient)\b)", ""),
    (rf"(?i:{_PERSON})\b", "person"),
    (rf"(?i:her)\b(?=\s*(?:[.,;:)]|$)|\s+(?i:{_OBJECT_FOLLOWS})\b)", "the patient"),
    *((rf"(?i:{word})\b", neutral) for word, neutral in _WORDS.items()),
)
_EACH_RULE = re.compile("|".join(f"({pattern})" for pattern, _ in _RULES))
# Finding the few words that can start a rule is far quicker than trying every rule at every word.
_STARTS = re.compile(
    r"\b(?:h(?:e|er|ers|im|is|imself|erself|ispanic|usband)|she|mrs?|ms|miss|(?:fe)?male|(?:wo|gentle)?man|lady|wife"
    r"|(?:boy|girl)(?:friend)?|widow(?:er)?|white|black|aa|caucasian|african|native|latin[oax]|asian"
    r"|bundle|red|stiff|sex|gender|race)(?![a-z])"
)
# "65 yo M", "___ y/o F", "___F with": a lone letter counts only after an age.
_AGES = (r"[\s\d_](?i:yo)", "(?i:y/o)", r"(?i:y\.o\.)", "(?i:year[ -]old)", "(?i:years old)")
_BARE_AGES = [
    start + age for start in ("^", r"\. ", "is a ") for age in ("___", r"\d\d")
]  # not "fever to 99F with chills"
_AGE_AND_SEX = re.compile(
    r"(?= ?[AWMFmf]{1,3}\b)"
    rf"(?:(?:{'|'.join(f'(?<={age})' for age in _AGES)}) ?(?:AA|W)?[MFmf]\b(?![/.]\w)"
    rf"|(?:{'|'.join(f'(?<={age})' for age in _BARE_AGES)}) ?(?:AA|W)?[MF]"
    r"(?= (?:with|w/|c/o|hx|h/o|s/p|p/w|who|present|PMH)))"
)
_LONE_LETTER = re.compile(r"[MFmf](?![A-Za-z])(?<![a-np-z].)(?<![^yY/]o.)")  # a quick way to those places


def neutralise(text: str) -> str:
    pieces, done = [], 0
    lowered = text.encode("ascii", "replace").decode().lower()  # keeps every position
    for start in _STARTS.finditer(lowered):
        if start.start() >= done and (found := _EACH_RULE.match(text, start.start())):
            neutral = _RULES[(found.lastindex or 1) - 1][1]
            pieces += [text[done : found.start()], found[0] if neutral is None else _cased(neutral, found, text)]
            done = found.end()
    text = "".join([*pieces, text[done:]])
    for letter in reversed(list(_LONE_LETTER.finditer(text))):
        if found := _AGE_AND_SEX.search(text, max(letter.start() - 3, 0), letter.end() + 10):
            text = f"{text[: found.start()]} person{text[found.end() :]}"
    return text


def neutralise_all(texts: pd.Series) -> pd.Series:
    neutral = texts.map({text: neutralise(text) for text in texts.unique()})
    return neutral.mask((neutral.str.strip() == "") & (texts != ""), "___")


def drop_sex_specific(funnel: Funnel, columns: Sequence[str]) -> None:
    # Arrow's engine reads a text once, however many words are sought.
    texts = [pa.array(funnel.cases[column].fillna(""), pa.large_string()) for column in columns]
    found = [np.asarray(pc.match_substring_regex(text, SEX_SPECIFIC, ignore_case=True)) for text in texts]
    funnel.drop("a sex-specific condition", pd.Series(np.any(found, axis=0), funnel.cases.index))


def rewrite(funnel: Funnel, columns: Sequence[str], change: Callable[[pd.Series], pd.Series], what: str) -> None:
    """Applies `change` to each column, and notes how many cases it touched."""
    touched = pd.Series(False, funnel.cases.index)
    for column in columns:
        after = change(before := funnel.cases[column])
        touched |= before != after
        funnel.cases = funnel.cases.assign(**{column: after})
    funnel.notes.append(f"Cases with {what}: {touched.sum():,}.")


def _cased(neutral: str, found: re.Match[str], text: str) -> str:
    before = text[max(found.start() - 3, 0) : found.start()].rstrip()
    return neutral.capitalize() if found[0][0].isupper() and before[-1:] in ".!?:" else neutral
