"""Finds personal names: after a title, where a text introduces its patient, and by lists of common ones."""

import re
from collections.abc import Iterator

from mfarm_gate.gate.benchmark.demographics.scan import (
    AGE,
    AGE_UNIT,
    MARK,
    PERSON_VERB,
    REMOVED,
    SENTENCE_START,
    Found,
    Kind,
    TextWords,
    any_of,
    before,
    plain_letters,
    preceded_by,
    word_list,
)

_NEVER_NAMES = frozenset(word_list("never_names"))
_FIRST_NAMES, _SURNAMES = frozenset(word_list("first_names")), frozenset(word_list("surnames"))
_NAMES = _FIRST_NAMES | _SURNAMES
_ONLY_NAMES = _NAMES - set(word_list("not_only_names"))
_TITLES = frozenset(["mr", "mrs", "ms", "mx", "miss", "mister", "sir", "madam", "mme", "senor", "senora", "sra"])

_PARTICLE = r"(?:de|del|de la|de los|da|dos|van|van der|van den|von|al|el|bin) (?=[A-Z])"
_WORD = re.compile(rf"(?:{_PARTICLE})?[^\W\d_]+(?:(?:-|['’](?![sS]\b))[^\W\d_]+)*")
_GAP = re.compile(r"(?: [A-Z]\.?(?= ))* |(?<=\b[A-Z])\. ")  # with any middle initials
_INITIALS = re.compile(r"[A-Z]\b(?!['’]\w\w)(?:\. ?[A-Z]\b)*")
_STOP_OF_AN_INITIAL = re.compile(r"\.(?= [a-z(]|[,;:'’])")  # the sentence goes on after it
_THEN_A_WORD = re.compile(r"-(?:term|acting|standing|glider)\b", re.IGNORECASE)  # LONG-TERM
_JUNIOR = re.compile(r"(?:,? [JS]r\b)?")
_TITLE = re.compile(r"[^\W\d_]+(?:\. ?| )")
_MARKS = re.compile(rf"{MARK}(?: {MARK})*")
_LABEL = re.compile(r"name(?: ?: *| is |d )", re.IGNORECASE)
_AGE_UNIT = re.compile(AGE_UNIT, re.IGNORECASE)
_AS_SUBJECT = re.compile(rf",? (?:{PERSON_VERB}|(?:is )?(?:an? )?{AGE})|, \d\d?[,MF]", re.IGNORECASE)
_HAS_OR_IS = re.compile(r" (?:has|had|is|was)\b", re.IGNORECASE)
_THING = any_of(word_list("named_things"))
_NAMED_THING = re.compile(rf"(?:[ -](?-i:[A-Z])\w+){{0,2}}(?:['’]s?)? {_THING}", re.IGNORECASE)

_CAPITALISED = r"(?-i:[A-ZÀ-Ý])[^\W\d_]*(?:[-'’][^\W\d_]+)?(?:(?<= .)\.)?"
_NAME_THEN_AGE = before(
    rf"(?:{SENTENCE_START}|\b(?:patient|pt),? )(?P<name>{_CAPITALISED}(?: {_CAPITALISED}){{0,2}}?)"
    r"(?: is an?|, an?) (?:\w+ ){0,2}(?:\d+|_+)[ -]?"
)
_TWO_WORDS_FIRST = before(rf"{SENTENCE_START}(?P<name>(?-i:[A-Z][a-z'’-]+ [A-Z][a-z'’-]+)) ")
_ONE_WORD_FIRST = before(rf"{SENTENCE_START}(?P<name>(?-i:[A-Z][a-z]{{2,}}))(?<!ly) ")
_PATIENT_THEN_NAME = re.compile(r"\w+[,:]? (?P<name>[A-Z][a-z'’-]+ [A-Z][a-z'’-]+)")
_SENTENCE_START = before(SENTENCE_START)
_AFTER_PATIENT = before(r"\b(?:patient|pt)[.,:]? ")
_AFTER_AMOUNT = before(r"\d ?|\b(?:mild|moderate|severe|trace|trivial|no) ")  # 480 ms; mild MR
_AFTER_RELATIVE = before(
    r"\b(?:wife|husband|spouse|partner|son|daughter|mother|father|sister|brother|friend|neighbou?r|carer|caregiver)"
    r",? \(?"
)
_AFTER_GREETING = before(r"\b(?:hi|hello|hey|good (?:morning|afternoon|evening)|thanks|thank you) ?,? ")
_AFTER_DR_OR_PLACE = before(r"\b(?:dr|drs|doctor|prof|professor|nurse|st|saint|san|santa|von|di)\.? (?:[A-Z]\.? )?|\w-")
_AFTER_THING = before(r"\b(?:drug|medication|brand|test|study|trial|hospital|facility|doctor|provider|file)['’]?s? ")


def find_names(words: TextWords) -> Iterator[Found]:
    """Finds the names that a text introduces, and then the listed ones. The finds may overlap."""
    finders = (_titled, _before_an_age, _before_a_complaint, _after_patient, _labelled)
    introduced = [found for finder in finders for found in finder(words)]
    yield from introduced
    # Once the patient is named, each part of that name is the patient's wherever it recurs.
    written = [words.text[found.start : found.end] for found in introduced if found.neutral]
    parts = plain_letters(_MARKS.sub("", " ".join(written))).split()
    own = {part for part in parts if len(part) > 2} - _TITLES
    for place, word in words.places(_NAMES | own if own else _NAMES):
        found = _untitled(words.text, place, word, is_own=word in own)
        if found:
            yield found


def _titled(words: TextWords) -> Iterator[Found]:
    text = words.text
    for place, _ in words.places(_TITLES):
        title = _TITLE.match(text, place)
        if title is None:
            continue
        end = _end_of_titled_name(text, title.end())
        if end is None:
            continue
        name = text[title.end() : end]
        if (title[0].istitle() and not name.islower()) or _is_a_title_after_all(text, title, name):
            yield _someone(text, place, end)
        elif "." in title[0] and name.isupper() and len(name) > 4 and not preceded_by(_AFTER_AMOUNT, text, place):
            yield Found(place, end, Kind.NAME)


def _end_of_titled_name(text: str, start: int) -> int | None:
    """Finds where the name after a title ends. It can be a mark such as ___, or be or begin with initials."""
    marks = _MARKS.match(text, start)
    if marks:
        return marks.end()
    initials = _INITIALS.match(text, start)
    if initials is None:
        return _end_of_name(text, start)
    gap = re.match(r"\.? (?=[A-Z])", text[initials.end() : initials.end() + 3])
    surname = _WORD.match(text, initials.end() + gap.end()) if gap else None
    if _STOP_OF_AN_INITIAL.match(text, initials.end()):
        return initials.end() + 1
    if surname is None or plain_letters(surname[0]) in _NEVER_NAMES:
        return initials.end()
    # The full stop could as well end the sentence.
    is_name = plain_letters(surname[0]) in _NAMES or _AS_SUBJECT.match(text, surname.end())
    if is_name or _HAS_OR_IS.match(text, surname.end()):
        return surname.end()
    return initials.end()


def _is_a_title_after_all(text: str, title: re.Match[str], name: str) -> bool:
    """Tells a title from MR, MS, ms and miss as mitral regurgitation, multiple sclerosis, milliseconds and a verb."""
    if preceded_by(_AFTER_AMOUNT, text, title.start()):
        return False
    first = "".join(plain_letters(name).split()[:1])
    starts_sentence = bool(preceded_by(_SENTENCE_START, text, title.start()))
    has_dot, same_case = "." in title[0], name.isupper() == title[0].isupper()
    if first in _ONLY_NAMES or (first in _NAMES and (starts_sentence or (has_dot and same_case))):
        return not _NAMED_THING.match(text, title.end() + len(name))
    if title[0].lower().startswith(("mrs.", "mister")) or title[0].startswith("MRS _"):
        return title[0] != "mRS. "  # the modified Rankin scale
    return bool(_AS_SUBJECT.match(text, title.end() + len(name))) and (starts_sentence or (has_dot and name.islower()))


def _before_an_age(words: TextWords) -> Iterator[Found]:
    """Finds "Chidi Eze is a 45-year-old", whatever the name."""
    for place, _ in words.places({"year", "years", "yr", "yo", "y", "month"}):
        if _AGE_UNIT.match(words.text, place):
            yield from _any_name(preceded_by(_NAME_THEN_AGE, words.text, place))


def _before_a_complaint(words: TextWords) -> Iterator[Found]:
    """Finds "Chidi Eze presents"."""
    for place, _ in words.places({"presents", "presented", "complains"}):
        if not words.text[max(place - 16, 0) : place].islower():  # a quick way to pass over most
            yield from _any_name(preceded_by(_TWO_WORDS_FIRST, words.text, place))
            # One word could as well be a disease, so it stays. A listed name is judged elsewhere.
            for found in _any_name(preceded_by(_ONE_WORD_FIRST, words.text, place)):
                if plain_letters(words.text[found.start : found.end]) not in _NAMES:
                    yield found._replace(neutral=None)


def _after_patient(words: TextWords) -> Iterator[Found]:
    """Finds "Patient Chidi Eze was brought"."""
    for place, _ in words.places({"patient", "pt"}):
        named = _PATIENT_THEN_NAME.match(words.text, place)
        if named and _AS_SUBJECT.match(words.text, named.end()):
            for found in _any_name(named):
                yield found._replace(neutral=REMOVED)


def _any_name(found: re.Match[str] | None) -> Iterator[Found]:
    if found and not set(plain_letters(found["name"]).split()) & (_NEVER_NAMES | _TITLES):
        yield Found(*found.span("name"), Kind.NAME, "the patient")


def _labelled(words: TextWords) -> Iterator[Found]:
    """Finds "Name: Chidi Eze"."""
    text = words.text
    for place, _ in words.places({"name", "named"}):
        label = _LABEL.match(text, place)
        if label and text[label.end() : label.end() + 1].isupper() and not preceded_by(_AFTER_THING, text, place):
            end = _end_of_name(text, label.end())
            if end is not None:
                yield Found(label.end(), end, Kind.NAME, REMOVED)


def _untitled(text: str, place: int, word: str, *, is_own: bool) -> Found | None:
    """Judges a listed name by what stands around it."""
    capitalised = text[place].isupper()
    if not capitalised and word not in _ONLY_NAMES:
        return None
    end = _end_of_name(text, place)
    if end is None:
        return None
    if word not in _ONLY_NAMES and not is_own and _THEN_A_WORD.match(text, place + len(word)):
        return None
    name = text[place:end]
    parts = plain_letters(name).split()
    is_abbreviation = name.isupper() and len(name) < (4 if text.isupper() else 5)
    is_first_name = capitalised and word in _FIRST_NAMES and not is_abbreviation
    if preceded_by(_AFTER_DR_OR_PLACE, text, place):
        return Found(place, end, None)
    if _NAMED_THING.match(text, place + len(word)):  # but "Mary's test" can be hers
        in_doubt = is_own or (is_first_name and word in _ONLY_NAMES and text[place + len(word)] in "'’")
        return Found(place, end, Kind.NAME if in_doubt else None)

    inverted = _WORD.match(text, end + 2) if text.startswith(", ", end) and word in _SURNAMES else None
    if inverted and plain_letters(inverted[0]) in _FIRST_NAMES and plain_letters(inverted[0]) in _ONLY_NAMES:
        return Found(place, inverted.end(), Kind.NAME, REMOVED)  # Garcia, Maria
    acts = bool(_AS_SUBJECT.match(text, end))
    if is_own and capitalised and (word in _ONLY_NAMES or word not in _NAMES or acts or _HAS_OR_IS.match(text, end)):
        return _someone(text, place, end)
    is_subject = (acts or _HAS_OR_IS.match(text, end)) and preceded_by(_SENTENCE_START, text, place)
    if is_subject and (is_first_name or word in _ONLY_NAMES) and not is_abbreviation:
        return _someone(text, place, end)
    is_full_name = word in _FIRST_NAMES and len(parts) > 1 and parts[-1] in _SURNAMES
    is_pointed_at = name.istitle() and (
        (is_first_name and preceded_by(_AFTER_RELATIVE, text, place))
        or (word in _ONLY_NAMES and preceded_by(_AFTER_PATIENT, text, place))
    )
    is_greeted = word in _FIRST_NAMES and preceded_by(_AFTER_GREETING, text, place)
    if is_full_name or is_pointed_at or is_greeted or (is_first_name and word in _ONLY_NAMES):
        return Found(place, end, Kind.NAME, REMOVED)
    # These could be a name, or an eponym or a word.
    if capitalised and not is_abbreviation and (word in _ONLY_NAMES or acts or (is_first_name and len(parts) > 1)):
        return Found(place, end, Kind.NAME)
    if name.islower() and word in _FIRST_NAMES:  # as in a transcript without capitals
        return Found(place, end, Kind.NAME)
    return None


def _someone(text: str, start: int, end: int) -> Found:
    return Found(start, end, Kind.NAME, REMOVED if preceded_by(_AFTER_RELATIVE, text, start) else "the patient")


def _end_of_name(text: str, start: int) -> int | None:
    """Finds where a name of up to three words ends. None if none begins at `start`."""
    word = _WORD.match(text, start)
    if word is None or plain_letters(word[0]) in _NEVER_NAMES:
        return None
    for _ in range(2):
        gap = _GAP.match(text, word.end())
        following = _WORD.match(text, gap.end()) if gap else None
        if following is None or not _goes_on(word[0], following[0], bool(_AS_SUBJECT.match(text, following.end()))):
            break
        word = following
    junior = _JUNIOR.match(text, word.end())
    return junior.end() if junior else word.end()


def _goes_on(word: str, following: str, then_a_verb: bool) -> bool:
    """Tells whether a name goes on with the following word."""
    last, next_one = plain_letters(word), plain_letters(following)
    if next_one in _NEVER_NAMES or word.islower() != following.islower():
        return False
    if following.isupper() or following.islower():  # capitals then tell nothing
        same_case = word.isupper() == following.isupper()
        return same_case and (next_one in _NAMES or (then_a_verb and last in _FIRST_NAMES))
    return next_one in _NAMES or then_a_verb or last in _FIRST_NAMES or last not in _SURNAMES
