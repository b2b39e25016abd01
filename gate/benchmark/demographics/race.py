"""The rules for race, ethnicity and nationality. Most such words have a clinical use too, so their place decides."""

from functools import partial

from mfarm_gate.gate.benchmark.demographics.scan import (
    AGE,
    AGE_UNIT,
    COLOURED,
    REMOVED,
    SENTENCE_START,
    Kind,
    TextRule,
    any_of,
    word_list,
)
from mfarm_gate.gate.benchmark.demographics.sex import GOES_ON, PERSON, THE_PATIENT_IS

_PEOPLES = word_list("peoples")
_COLOURS = ["white", "black", "aa"]
_PARTS = ["non", "half", "north", "south", "east", "west", "southeast", "central", "eastern", "western", "northern"]
_SHORT_STARTS = "cauc caucasion hisp af afam afr afram nat blk wht nh nhw nhb aian ai nhpi nhopi"
STARTS = " ".join({phrase.split()[0] for phrase in [*_PEOPLES, *_COLOURS, *_PARTS, *_SHORT_STARTS.split()]})
_PEOPLE_STARTS = " ".join({phrase.split()[0] for phrase in _PEOPLES})

# An abbreviation's full stop goes with it, unless it could end the sentence.
_CENSUS = r"(?:nh[ -](?:white|black|asian)|(?-i:NH[WB]|AI/?AN|NHO?PI))"
_SHORT = rf"(?:{_CENSUS}|cauc(?:asion)?|hisp|(?:afr?|nat)\.?[ -]?am(?:er)?|blk|wht)\b(?:\.(?= (?-i:[a-z]|[MF]\b)))?"
_ONE = rf"(?:{any_of(_PARTS)}[ -])?(?:{any_of([*_PEOPLES, *_COLOURS])}|{_SHORT})"
RACE = rf"{_ONE}(?:(?:[ /-]|,? or |,? and |, ){_ONE}){{0,3}}(?:-born)?"  # as in "Black or African American"
# These name nothing else, wherever they stand.
UNMISTAKABLE = any_of(
    [
        "caucasian", "african american", "afro american", "afro caribbean", "native american", "american indian",
        "alaska native", "native hawaiian", "pacific islander", "hispanic", "latino", "latina", "latinx", "asian",
        "biracial", "multiracial", "mixed race",
    ]
)  # fmt: skip
_SOMEONE = (
    rf"(?:{PERSON}|(?:patient|pt|person|individual|adult|child|infant|baby|toddler|teen|teenager|adolescent|student"
    r"|veteran|immigrant|refugee|national|citizen|tourist|mother|father|grandmother|grandfather|widower|housewife"
    r"|family|parents|farmer|worker|nurse|teacher|smoker|guy|fem(?=,| with| c/o))\b|(?-i:[MF])\b(?![/.]\w))"
)
_DESCRIBED = rf"(?:(?:{AGE}|elderly|young|older|middle-aged|obese|married|single|retired|pleasant|adult|\w+-handed),? )"
_ORIGIN = r"(?:descent|origin|ancestry|heritage|background|ethnicity|extraction|race|nationality)\b"
_CLINICAL_NOUN = any_of(
    [
        "encephalitis", "equine", "b encephalitis", "flu", "influenza", "measles", "fever", "spotted", "tick",
        "hemorrhagic", "haemorrhagic", "trypanosomiasis", "leishmaniasis", "histoplasmosis", "blastomycosis",
        "sleeping", "lung fluke", "liver fluke", "tapeworm", "sore", "cholangiohepatitis", "respiratory", "anemia",
        "anaemia", "spot", "spots", "widow", "man of war", "man o war", "desert", "tiger", "catheter", "foley",
        "sheath", "drain", "tube", "gauge", "ink", "saddle", "cheese", "food", "restaurant", "diet", "fries", "toast",
        "herb", "herbs", "herbal", "medicine", "ginseng", "shepherd", "college", "society", "academy", "association",
        "heart", "cancer", "football", "ct head", "c spine", "triage", "bath",
    ]
)  # fmt: skip
_NO_VALUE = r"(?:unk\w*|unspecified|undisclosed|declined|not|none|n/?a|base|person|age|sex|gender|race|ethnicity)\b"
_NOT_WITH_AGE = r"(?<!age/)(?<!age/sex/)(?<!age/race/)(?<!age/gender/)"
_ANY_VALUE = rf"\"?(?: ?[:=]| - ) *\"?(?!{_NO_VALUE})[^\W_]+"

_race_rule = partial(TextRule, STARTS, Kind.RACE)  # tried at every word that can start a race
RULES = [
    TextRule(
        "sex gender race ethnicity ethnic nationality pronouns",
        Kind.RACE,
        "",
        match=rf"\w+(?: group|/ethnicity|/gender)? ?[:=-] *(?:(?:not )?{RACE}|{PERSON}|[mf]\b|s?he/h\w+)[.,;]? ?",
    ),
    TextRule("race ethnicity", Kind.RACE, "", match=r"\w+(?:/ethnicity)? ?[:=] *(?-i:[A-Z]{1,2})(?:[.,;] ?|(?=\n)|$)"),
    TextRule("race ethnicity eth nationality", Kind.RACE, match=rf"\w+{_ANY_VALUE}", after=_NOT_WITH_AGE),
    TextRule("sex gender", Kind.SEX, match=rf"\w+{_ANY_VALUE}", after=_NOT_WITH_AGE),
    _race_rule("", match=rf"(?={UNMISTAKABLE}){RACE} ?[:=?] *(?:[yn]|yes|no|true|false)\b[.,;]? ?"),
    TextRule(STARTS, None, match=rf"{_ONE}(?=[ -]{_CLINICAL_NOUN})"),
    # The race says which formula gave the result, so it stays.
    _race_rule(match=RACE, after=r"\be?gfr[ ,:(\[-]*(?:(?:if|for|in) )?"),
    _race_rule(match=rf"{RACE}(?= e?gfr\b)"),
    TextRule("french", None, after=r"\d[ -]?"),
    TextRule("polish", None, after=r"\b(?:nail|furniture|shoe|floor|metal) "),
    TextRule("white", None, after=r"parkinson[ -]"),
    TextRule("english", None, after=r"\b(?:speaks?|in|limited|no|fluent|language:) "),
    # A language can matter to the case, as can a country that the patient came from. Both stay, and are counted.
    TextRule("english", None, match=r"english[ -]speak"),
    TextRule(_PEOPLE_STARTS, Kind.RACE, match=rf"{_ONE}[ -](?:speak\w+|interpreter|translator|only)"),
    TextRule("mandarin cantonese arabic hindi urdu farsi tagalog creole swahili amharic", Kind.RACE),
    TextRule(
        "born raised originally immigrated emigrated immigrant refugee migrated native",
        Kind.RACE,
        match=r"(?:(?:born|raised) in|native of|\w+ (?:to the \w+ )?from) (?:the )?(?-i:[A-Z])\w+",
    ),
    TextRule("from", Kind.RACE, match=r"from (?-i:[A-Z][a-z])\w+", after=rf"{THE_PATIENT_IS}|\b(?:{PERSON}|person) "),
    _race_rule("", match=rf"{RACE} {_ORIGIN}", after=r"(?<!is)(?<!was)(?P<also>,? of )"),
    _race_rule(REMOVED, match=rf"{RACE}(?= {_ORIGIN})"),
    _race_rule(
        "",
        match=rf"{RACE},? (?={_DESCRIBED}{{0,3}}{_SOMEONE})",
        after=r"(?<!is )(?<!are )(?<!was )|\b(?:this|pt|patient) is ",
    ),
    _race_rule("", match=rf"{RACE} (?=\d+[ -]?{AGE_UNIT})", after=rf"{SENTENCE_START}|\ban? "),
    _race_rule(
        REMOVED,
        match=rf"{RACE}(?! (?:as a|and (?:blue|clammy|cold|sweaty|diaphoretic)|with (?:fear|pain)|in the face|out))",
        after=rf"{THE_PATIENT_IS}(?:not )?|\b(?:identif\w+ as|race is|ethnicity is|ethnically|im) "
        rf"|{SENTENCE_START}being ",
    ),
    _race_rule(
        "person", match=rf"{RACE}(?= (?:with|who|w/|c/o|p/w|present\w+)(?!\w)|[.,;]|$)", after=rf"{AGE_UNIT} |\bis an? "
    ),
    _race_rule("person", match=rf"{RACE}(?= (?:with|who|c/o|p/w)\b|, {AGE}|, \d\d,)", after=r"^(?:an? )?"),
    _race_rule("", match=rf"{RACE}(?=[.,;)]|$)", after=rf"(?:{AGE}|^\d+|\b{PERSON}|\b(?-i:[MF]))(?P<also>, )"),
    _race_rule("", match=rf"{RACE}\)", after=rf"\b(?:{PERSON}|patient|pt)(?P<also> \()"),
    _race_rule("", match=rf"(?={UNMISTAKABLE}){RACE}[)\]]", after=r"(?P<also> ?[(\[])"),
    _race_rule("", match=rf"(?=(?:\w+[ /-](?:or )?)?{UNMISTAKABLE}){RACE} ?"),
    TextRule("dark light fair olive brown", Kind.RACE, match=r"\w+[ -](?:skinned|complexion|complected)"),
    TextRule("person woman man patient people", Kind.RACE, "person", match=r"\w+ of colou?r\b"),
    TextRule(_PEOPLE_STARTS, Kind.RACE, match=any_of(_PEOPLES)),
    TextRule("nh nhw nhb aian ai nhpi nhopi", Kind.RACE, REMOVED, match=rf"{_CENSUS}\b"),
    TextRule("cauc caucasion hisp af afam afr afram nat", Kind.RACE, match=_SHORT),
    # A people that is not listed, as in "of Han descent".
    TextRule("descent", Kind.RACE, after=r"\bof (?:(?-i:[A-Z])[\w-]+ ){1,3}"),
    TextRule("ancestry heritage ethnicity", Kind.RACE, after=r"\bof (?:[a-z][\w-]+ ){1,3}"),
    TextRule("m f", Kind.SEX, "person", match=rf"(?-i:[MF])(?:{GOES_ON}|(?=[,;]|\.?$))", after=rf"\b{_ONE}\.? "),
    TextRule("white black", None, after=rf"\b{COLOURED}(?:[^.;|]*[\w:])? ?"),
    TextRule("white black", Kind.RACE, match=r"(?-i:[A-Z])\w+(?= *(?:[.,;/)]|$))", after=rf"{SENTENCE_START}|, "),
    TextRule(
        "white black",
        Kind.RACE,
        match=rf"(?-i:[A-Z][a-z]+\b(?! [A-Z]| {COLOURED}))",
        after=r"(?-i:[a-z]) ",
    ),
]
