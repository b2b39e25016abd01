"""Finds sex and race where they stand in no sentence: in a chart's banner, and in shorthand such as "I (32f)".

A letter or a colour says little by itself. So neighbours are read together: "F | Black", "45 H F", "Race: B".
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mfarm_gate.gate.benchmark.demographics import race
from mfarm_gate.gate.benchmark.demographics.scan import (
    AGE,
    AGE_UNIT,
    COLOURED,
    COLOURS,
    REMOVED,
    SENTENCE_START,
    Found,
    Kind,
    TextWords,
    before,
    preceded_by,
)
from mfarm_gate.gate.benchmark.demographics.sex import CLINICAL_LETTER, GOES_ON

_LABEL = r"(?:sex|gender(?: identity)?|race|ethnicity|ethnic (?:group|origin|background)|eth)"
_TERM = re.compile(
    rf"(?:(?P<label>{_LABEL}(?: ?[/&,] ?(?:{_LABEL}|age))*(?: at birth)?)"
    r"|(?P<sex_word>(?:fe)?male|(?:wo)?man)"
    r"|(?P<fem>fem(?![ -]pop))"  # also femoral
    r"|(?P<taken_out>person)"  # where a word for sex was
    r"|(?P<sex_letter>[mf])"
    r"|(?P<code>(?:aa|[wbhl])[mf]|(?-i:[AC][MF]))"  # race and sex in one
    rf"|(?P<colour>(?:white|black|blk|wht|aa)(?![ /-](?:or )?{race.UNMISTAKABLE}))"
    rf"|(?P<people>(?:not )?{race.RACE})"
    r"|(?P<race_letter>wh|cau|afa|baa|[wb]|(?-i:Bl|ASN|[HACOL])))(?![^\W\d_]|['’]s\b)",
    re.IGNORECASE,
)
_STARTS = frozenset(
    f"sex gender race ethnicity ethnic eth male female fem person man woman m f w b h a c o l not {race.STARTS}".split()
    + ["wh", "cau", "afa", "baa", "bl", "asn"]
    + [first + second for first in ("aa", *"wbhacl") for second in "mf"]
)

_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # as East Asian keyboards write them
_BAR = r"[|¦│‖\t\r\n•·^~*]"
_GAP = rf"(?:{_BAR}|[\s/\\,;:=#()\[\]<>{{}}\"'–—-]|\. |(?<!_)_(?!_)){{0,8}}"
_YEARS = r"(?:1[3-9]|[2-8]\d|9[0-4])"  # below, M is months or metres; above, F is Fahrenheit
_DATE = r"\d{1,4}[/.-]\d\d?[/.-]\d{1,4}"
_BETWEEN = re.compile(rf"{_GAP}(?:(?:{AGE}|{_DATE}|\d\d?){_GAP})?", re.IGNORECASE)
_AFTER_YEARS_OLD = before(rf"{AGE_UNIT} ?")
_AFTER_AGE = before(rf"(?:{AGE}|\baged?:? ?\d\d?){_GAP}")
_AFTER_NUMBER = before(rf"(?<!\w)(?<!\d[.,/:-]){_YEARS}{_GAP}")
_THEN_AGE = re.compile(rf"{_GAP}(?:aged?:? ?)?(?:{AGE}|{_YEARS}(?!\w|[./:]\d| ?%))", re.IGNORECASE)

_OPENS = before(rf"(?:^|{_BAR}|[(\[]|\s[/–—-]+\s|\s\s) *")
_CLOSES = re.compile(rf" *(?:\.?\s*$|{_BAR}|[)\]])|\s[/–—-]+\s|\s\s")
_OPENS_LOOSELY = before(rf"(?:^|{_BAR}|[(\[/,;:.–—-]|\s\s) *")
_CLOSES_LOOSELY = re.compile(rf" *(?:$|{_BAR}|[()\[\]>}},;\"–—]|[./'-](?![^\W\d_])|/(?=\w\w))|\s[\s:]")
_GOES_ON = re.compile(rf"{GOES_ON}|,? (?:and|i|my|having|been)\b", re.IGNORECASE)
_AFTER_A_BAR = before(rf"{_BAR} *")
_AFTER_RACE_LABEL = before(r"\b(?:race|ethnicity|ethnic \w+)\W{1,5}")
_STARTS_A_SENTENCE = before(SENTENCE_START)
_THEN_SEX = re.compile(r"[ /|,-]{1,3}(?:\d\d[ /|,-]{0,3})?(?:[mf]|(?:fe)?male)\b(?![/.][a-z]\b)", re.IGNORECASE)
_STARTS_SHORTHAND = re.compile(r"/(?![MFmf]\b|\d)(?: |\w\b)")  # w/ pain, H/O, B/L
_THEN_A_CAPITAL = re.compile(r" [A-Z\d]")
_AFTER_A_MARK = before(rf"(?:{_BAR}|[(\[/,–—-]) *")
_IN_CAMEL_CASE = re.compile(
    r"(?<=[a-z])(?:Sex|Gender|Race|Ethnicity)['\"]? ?[:=]|\b(?:Black|White|Asian|Hispanic|Hisp)(?:Female|Male|[MF])\b"
)

_MYSELF = r"\b(?:i|me|myself|i['’]?m|i am|am|op|pt|patient|pt is|patient is)\b,?(?: an?)? ?[(\[]?|\bmy [(\[]"
_INTRODUCES = before(rf"(?:{SENTENCE_START}|{_BAR} *|^\W*|\b(?:hi|hello|hey)\b(?: \w+)?\W+|{_MYSELF})(?:\d\d[ /,-]*)?")
_SPEAKS_OF_SELF = before(rf"(?:{_MYSELF})(?:\d\d[ /,-]*)?")
_AFTER_A_DIGIT = before(r"\d[ -]?")
_AFTER_AN_ASIDE = before(r"[(:.;][\d ]*")
_FIRST_PERSON = re.compile(r"\b(?:[Ii](?:['’](?:m|ve|d)| (?:am|have|had|feel|felt|was|got|keep|think|can))|[Mm]y)\b")
_DIAGNOSIS_CODE = re.compile(r"[FM]\d\d(?![\dyY])")  # F32 is depression, and M54 is back pain
_THEN_A_MEASURE = re.compile(r" (?:ago|of|tall|high|long|deep|away|walk|run|sprint|fall|drop|dive|from|in)\b", re.I)
_THEN_A_LETTER = re.compile(r"[/.&-][A-Za-z](?![A-Za-z])|, ?[A-Z]\b(?![ '’]\w)|:")  # f/u, M.D., F: father
_AFTER_A_LETTER = before(r"(?<![A-Za-z])[A-Za-z](?:[/.&]|, ?)|[A-Za-z]['’-]")
_AFTER_COLOURED = before(rf"\b{COLOURED}[^.;]*|\b{COLOURS}(?:[ /,-]|and|or|to)+")
_AFTER_A_VERB = before(r"\b(?:is|are|was|were|turn\w*|look\w*|appear\w*|went|go(?:es|ing|ne)?|bec[ao]m\w+|and|or) ")
_THEN_COLOURED = re.compile(rf"(?:[ /,-]|and|or|to)+(?:{COLOURS}|tarry|sticky|thick|frothy)|[ -]{COLOURED}", re.I)


class _Term(NamedTuple):
    """A word or letter that may stand for a sex or a race. `form` is its group in _TERM."""

    form: str
    start: int
    end: int

    @property
    def kind(self) -> Kind:
        return Kind.SEX if self.form in ("sex_word", "fem", "sex_letter", "code", "taken_out") else Kind.RACE


def find_banners(text: str) -> list[Found]:
    """Finds the sex and race in banners and shorthand, in the text's order. What is in doubt has no neutral wording."""
    if not text.isascii():
        text = text.translate(_FULL_WIDTH)
    joined = (Found(*match.span(), Kind.RACE) for match in _IN_CAMEL_CASE.finditer(text))
    return sorted([*_find_in_runs(text), *joined], key=lambda found: found.start)


def _find_in_runs(text: str) -> Iterator[Found]:
    for run in _runs(text):
        terms = [term for term in run if term.form != "label"]
        if not terms or _is_prose(text, run):
            continue
        is_pair = len({term.kind for term in terms}) == 2
        of_one_patient = is_pair and _are_of_one_patient(text, terms)
        if run[0].form == "label" and _is_labelled(text, run):
            yield from _labelled(text, run)
        elif of_one_patient:
            yield from _taken_out(text, terms)
        elif of_one_patient is None:
            yield Found(terms[0].start, terms[-1].end, Kind.RACE)
        else:
            for term in terms:
                is_stated = _is_stated(text, term)
                if is_stated:
                    yield from _taken_out(text, [term])
                elif is_stated is None:
                    yield Found(term.start, term.end, term.kind)


def _runs(text: str) -> list[list[_Term]]:
    """Groups the terms that have only punctuation or an age between them."""
    runs: list[list[_Term]] = []
    done = 0
    for place, _ in sorted(TextWords(text).places(_STARTS)):
        match = _TERM.match(text, place) if place >= done else None
        if match is None:
            continue
        term = _Term(str(match.lastgroup), *match.span())
        gap = _BETWEEN.fullmatch(text, done, place) if runs and term.form != "label" else None
        if _is_clinical(text, term, follows_a_term=gap is not None):
            continue
        if gap:
            runs[-1].append(term)
        else:
            runs.append([term])
        done = term.end
    return runs


def _is_clinical(text: str, term: _Term, *, follows_a_term: bool) -> bool:
    """Tells the terms that mean something else, whatever stands beside them: 101 F, black stool, H. pylori."""
    if term.form == "colour":
        return bool(_THEN_COLOURED.match(text, term.end))
    if term.form == "race_letter":
        if _STARTS_SHORTHAND.match(text, term.end):
            return True
        if follows_a_term:
            is_joined = text[term.start - 1] in "/:" or preceded_by(_AFTER_RACE_LABEL, text, term.start)
            if is_joined or _THEN_AGE.match(text, term.end):
                return False
        elif text[term.start : term.end] == "A" and not preceded_by(_AFTER_NUMBER, text, term.start):
            return not preceded_by(_AFTER_A_BAR, text, term.start)  # the article
        return not (_THEN_SEX.match(text, term.end) or _CLOSES_LOOSELY.match(text, term.end))
    if term.form == "sex_letter":
        return any(rule.find(text, term.start) for rule in CLINICAL_LETTER if text[term.start].lower() in rule.words)
    return False


def _is_prose(text: str, run: list[_Term]) -> bool:
    """Tells "a Black woman with", which the rules for sentences rewrite better."""
    forms = {term.form for term in run}
    if forms == {"taken_out"} or forms == {"label", "taken_out"}:
        return True
    is_one_phrase = not re.search(r"[^\w -]", text[run[0].start : run[-1].end])
    if _stands_apart(text, run[0].start, run[-1].end) or any(_is_glued(text, term) for term in run):
        return False
    return "sex_word" in forms and not forms & {"label", "race_letter"} and is_one_phrase


def _stands_apart(text: str, start: int, end: int) -> bool:
    """Tells a passage that is a cell of its own: between bars, brackets, dashes or the ends of the text."""
    return bool(preceded_by(_OPENS, text, start) and _CLOSES.match(text, end))


def _is_glued(text: str, term: _Term) -> bool:
    """Tells "Female45" and "pain_Female", which the rules for sentences do not see as words."""
    touches = re.match(r"\d|_(?!_)", text[term.end : term.end + 2]) or text.endswith("_", 0, term.start)
    return term.form == "sex_word" and bool(touches)


def _is_labelled(text: str, run: list[_Term]) -> bool:
    """Tells "Sex: F" and "Race B" from "after sex, black spots"."""
    gap = text[run[0].end : run[1].start]
    if run[-1].form == "colour" and len(run) > 2 and not _ends(text, run[-1]):
        return False
    has_mark = bool(re.search(rf"[:=-]|{_BAR}", gap))
    is_whole = _ends(text, run[-1]) or _THEN_A_CAPITAL.match(text, run[-1].end)
    return has_mark or (gap.isspace() and bool(text[run[1].start].isupper() or is_whole))


def _labelled(text: str, run: list[_Term]) -> Iterator[Found]:
    label, end = run[0], run[-1].end
    if re.search(r"[\d\"'(\[]", text[label.start : end]) or text[label.start - 1 : label.start] == "/":
        yield from _taken_out(text, run[1:])  # the age stays, and so its label does
    else:
        stop = re.compile(r"[.,;]? ?").match(text, end)
        yield Found(label.start, stop.end() if stop else end, run[1].kind, "")


def _ends(text: str, term: _Term) -> bool:
    """Tells whether nothing follows that the term could describe, as "white" does "patches"."""
    return any(pattern.match(text, term.end) for pattern in (_CLOSES_LOOSELY, _GOES_ON, _THEN_AGE))


def _are_of_one_patient(text: str, terms: list[_Term]) -> bool | None:
    """Tells whether a sex and a race that stand side by side are that: true, false, or None if they may be."""
    first, last = terms[0], terms[-1]
    forms, written = {term.form for term in terms}, text[first.start : last.end]
    if "code" in forms or re.search(r"\bM\W+W\W+F\b|\bF/C$", written, re.IGNORECASE):
        return False  # the days of dialysis, or fever and chills
    if last.form == "sex_letter" and _THEN_A_LETTER.match(text, last.end) and text[last.end] != ":":
        return False
    if last.form == "colour" and not (_ends(text, last) or _THEN_A_CAPITAL.match(text, last.end)):
        return None
    if forms & {"colour", "people", "sex_word"} or _has_age(text, first, last) or re.search(r"\d", written):
        return True
    if preceded_by(_OPENS, text, first.start) and _ends(text, last):
        return True
    return False if re.fullmatch(r"[MF]/[HACOL]|[HACOL]/[MF]", written) else None  # F/H is family history


def _around(text: str, term: _Term) -> str:
    return text[max(term.start - 200, 0) : term.end + 200]


def _has_age(text: str, first: _Term, last: _Term) -> bool:
    age_first = preceded_by(_AFTER_AGE, text, first.start) or preceded_by(_AFTER_NUMBER, text, first.start)
    return bool(age_first or _THEN_AGE.match(text, last.end))


def _is_stated(text: str, term: _Term) -> bool | None:
    """Judges a term by itself: true if it is the patient's sex or race, and None if it may be."""
    stands_apart = _stands_apart(text, term.start, term.end)
    if term.form == "sex_letter":
        return _is_sex(text, term, stands_apart)
    if term.form == "colour":
        return _is_race(text, term, stands_apart)
    if term.form == "code":
        return _is_code(text, term, stands_apart)
    if term.form == "taken_out":
        return False
    if term.form == "race_letter":  # also a blood group, and a high result
        has_sex_too = re.search(rf"(?:^|{_BAR}) *(?:[MF]|{REMOVED}) *(?:$|{_BAR})", _around(text, term))
        return None if stands_apart and has_sex_too else False
    if term.form == "fem":
        is_first = _has_age(text, term, term) and preceded_by(_INTRODUCES, text, term.start)
        return stands_apart or bool(is_first and (_ends(text, term) or text[term.start - 1].isdigit()))
    in_brackets = text.endswith(("(", "["), 0, term.start)  # as in "eGFR (African American)"
    return (stands_apart and not in_brackets) or _is_glued(text, term)


def _is_sex(text: str, term: _Term, stands_apart: bool) -> bool | None:
    letter = text[term.start]
    is_in_a_word = preceded_by(_AFTER_A_LETTER, text, term.start) and not preceded_by(_AFTER_AGE, text, term.start)
    if is_in_a_word or _THEN_A_LETTER.match(text, term.end):
        return False
    if _THEN_A_MEASURE.match(text, term.end) and letter in "mM":
        return False
    has_age = _has_age(text, term, term)
    is_aside = preceded_by(_AFTER_A_DIGIT, text, term.start) and text.startswith((")", "]"), term.end)
    if (has_age or is_aside) and preceded_by(_SPEAKS_OF_SELF, text, term.start):
        return True
    is_personal = bool(_FIRST_PERSON.search(_around(text, term)))
    if _DIAGNOSIS_CODE.match(text, term.start):
        is_first = has_age and preceded_by(_INTRODUCES, text, term.start)
        return bool(is_first and (is_personal or _GOES_ON.match(text, term.end + 2)))
    if text[term.end : term.end + 1].isdigit() and not has_age:
        return False
    opens, closes = preceded_by(_OPENS_LOOSELY, text, term.start), _CLOSES_LOOSELY.match(text, term.end)
    if letter.islower():
        if stands_apart or preceded_by(_AFTER_AGE, text, term.start):
            return True
        has_slash = "/" in (text[term.start - 1 : term.start], text[term.end : term.end + 1])
        if has_age and (has_slash or preceded_by(_INTRODUCES, text, term.start)):
            may_be_metres = letter == "m" and preceded_by(_AFTER_AN_ASIDE, text, term.start)
            is_in_a_list = not preceded_by(_AFTER_A_DIGIT, text, term.start)
            return not may_be_metres or is_personal or is_in_a_list
        if preceded_by(_AFTER_A_DIGIT, text, term.start):
            return None if has_age and letter == "f" else False
        if has_age and opens:
            return None
        is_a_unit = text.endswith("/", 0, term.start) and not closes
        return None if (opens or closes) and not is_a_unit and not text.endswith(" in ", 0, term.start) else False
    if stands_apart or (opens and closes) or (has_age and _ends(text, term)):
        return True
    if preceded_by(_AFTER_AGE, text, term.start) and text[term.start - 1] == "/":
        return True
    if term.start == 0 and text.startswith(" ", 1):
        return None
    is_a_word = text[term.start - 1 : term.start] in " (|/" and not text[term.end : term.end + 1].isdigit()
    return None if is_a_word and (_ends(text, term) or _THEN_A_CAPITAL.match(text, term.end)) else False


def _is_race(text: str, term: _Term, stands_apart: bool) -> bool | None:
    is_capital = text[term.start].isupper()
    if preceded_by(_AFTER_COLOURED, text, term.start):
        is_in_a_banner = stands_apart and preceded_by(_AFTER_A_BAR, text, term.start)
        is_appended = is_capital and preceded_by(_AFTER_A_MARK, text, term.start) and _ends(text, term)
        return None if is_in_a_banner or is_appended else False
    if stands_apart:
        return True
    if is_capital and text[term.start] != "A" and _has_age(text, term, term) and not _ends(text, term):
        return None
    if _THEN_AGE.match(text, term.end) and text[term.start] not in "Aa" and not _CLOSES_LOOSELY.match(text, term.end):
        return None
    if preceded_by(_AFTER_A_VERB, text, term.start) or not _CLOSES_LOOSELY.match(text, term.end):
        is_mid_sentence = not preceded_by(_STARTS_A_SENTENCE, text, term.start)
        is_title = text[term.start : term.end] in ("White", "Black")
        return None if is_title and is_mid_sentence and _THEN_A_CAPITAL.match(text, term.end) else False
    if _has_age(text, term, term):
        return True
    return False if text[term.start : term.end].lower() == "aa" else None  # also Alcoholics Anonymous


def _is_code(text: str, term: _Term, stands_apart: bool) -> bool | None:
    code = text[term.start : term.end].upper()
    has_age = bool(preceded_by(_AFTER_NUMBER, text, term.start) and preceded_by(_INTRODUCES, text, term.start))
    has_age = has_age or bool(preceded_by(_AFTER_YEARS_OLD, text, term.start))
    has_age = has_age or (stands_apart and _has_age(text, term, term))
    if code in ("WM", "WF", "AAM", "AAF"):
        is_bracketed = text.endswith("(", 0, term.start)  # white matter (WM)
        is_subject = term.start == 0 and _ends(text, term)
        return bool(has_age or is_subject or (stands_apart and not is_bracketed) or _THEN_AGE.match(text, term.end))
    if has_age and _ends(text, term) and code not in ("AM", "CM"):
        return code in ("BM", "BF", "HM") or None  # the others are diagnoses too
    return None if code == "BF" and (stands_apart or term.start == 0) else False


def _taken_out(text: str, terms: list[_Term]) -> Iterator[Found]:
    """Gives one find for each stretch of terms between ages, so that what is left is the same for every patient."""
    spans = [terms[0]]
    for term in terms[1:]:
        if re.search(r"[\d()\[\]<>\"']", text[spans[-1].end : term.start]):
            spans.append(term)
        else:
            spans[-1] = spans[-1]._replace(end=term.end, form="code" if term.kind is Kind.SEX else spans[-1].form)
    for span in spans:
        following = text[span.end : span.end + 1]
        if following.isdigit():
            neutral = f"{REMOVED} "
        elif _stands_apart(text, span.start, span.end) or following in ('"', "'"):
            neutral = REMOVED
        else:
            neutral = "person" if span.kind is Kind.SEX or span.start == 0 else REMOVED
        yield Found(span.start, span.end, span.kind, neutral)
