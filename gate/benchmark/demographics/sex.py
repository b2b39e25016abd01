"""The rules for words that give away the patient's sex. A relative's sex may stay: it can matter, and tells nothing."""

from mfarm_gate.gate.benchmark.demographics.scan import (
    AGE,
    AGE_UNIT,
    MARK,
    PERSON_VERB,
    REMOVED,
    SENTENCE_START,
    Kind,
    TextRule,
    any_of,
)

_PERSONS = "male female man woman gentleman lady boy girl"
PERSON = any_of(_PERSONS.split())
THE_PATIENT_IS = r"\b(?:pt\.?|patient|he|she|who|child|baby|infant|i|___)(?: is| was| am|['’][sm]) "
_PRONOUNS = {
    "she he him": "the patient",
    "her hers his": "the patient's",
    "himself herself": "themself",
}
_ROLES = {
    "wife husband": "spouse",
    "girlfriend boyfriend fiance fiancee": "partner",
    "widow widower": "bereaved spouse",
    "spinster": "single person",
    "housewife househusband": "homemaker",
    "schoolboy schoolgirl": "schoolchild",
    "waiter waitress barman barmaid": "server",
    "actress": "actor",
    "ballerina": "dancer",
    "hostess": "host",
    "steward stewardess": "attendant",
    "seamstress": "tailor",
    "maid housemaid": "cleaner",
    "nun monk": "member of a religious order",
    "policeman policewoman": "police officer",
    "fireman firewoman": "firefighter",
    "serviceman servicewoman airman": "service member",
    "businessman businesswoman": "businessperson",
    "salesman saleswoman": "salesperson",
    "sportsman sportswoman": "athlete",
    "chairman chairwoman foreman forewoman headmaster headmistress": "manager",
    "mailman postman postwoman": "mail carrier",
    "fisherman": "fisher",
    "handyman repairman workman craftsman tradesman": "manual worker",
    "englishman englishwoman frenchman frenchwoman irishman irishwoman dutchman scotsman": "person",
}
_KIN = {
    "mother father mom mum dad": "parent",
    "grandmother grandfather grandma grandpa granny": "grandparent",
    "son daughter": "child",
    "grandson granddaughter": "grandchild",
    "brother sister": "sibling",
    "aunt uncle niece nephew": "relative",
}
_PARENT = r"\b(?:mother|father|mom|mum|dad|parents?)\b"
_PARENT_SAYS = rf"{_PARENT} (?:\w+ed|brings|brought|says|said|states|reports|notes|thinks|found)(?: in| that)? "
_OBJECT_FOLLOWS = (
    "to|in|into|on|at|for|from|with|by|about|after|as|a|an|the|and|or|but|that|because|when|if|here|there|up|off|out"
    "|she|he|it|we|they|this"
)

_TUBE = (
    r"(?:foley|cath\w*|sheath|drain|tube|chest tube|pigtail|[no]gt?|coude|introducer|stent|\d-way|urinary|picc|peg"
    r"|bougie|dilator|cannula|silicone|latex|(?:single|double|triple)[ -]lumen|with balloon)\b"
)
_FEVER = r"\b(?:t|tm|tmax|temps?|temperatures?|fevers?|febrile|deg|degrees)\b"
# An F or M that is Fahrenheit, French gauge, a size, a weekday or part of a name.
CLINICAL_LETTER = [
    TextRule("f", None, match=rf"f(?= {_TUBE})"),
    TextRule("f", None, after=rf"\b(?:{_TUBE}|size)[ ,:(#]*(?:[1-3]?\d) ?|#\d+ ?"),
    TextRule("f", None, after=rf"{_FEVER}(?:[ :=(]|of|to|is|was|in|up|max)*(?:(?:[89]\d|1\d\d|{MARK}) ?)?|[°º…] ?"),
    TextRule("f", None, after=r"(?:\d\.\d+|\b1[01]\d) ?\(?|[\w,] (?<!is )(?<! a )9[5-9] ?"),
    TextRule("m", None, match=r"m(?=[ -](?:protein|spike|mode|band)|\.? (?:tb|tuberculosis|avium|pneumoniae)\b)"),
    TextRule("m", None, after=r"\d\.\d+ ?|\b(?:height|ht|distance|size)\b[ :(]*|\bkg ?/ ?"),
    TextRule("m f", None, after=r"\b(?:ha?emoglobin|hg?b|factor|vitamin|immunoglobulin|ig|type|ward|bay|bed|zone) "),
]
# These look like a word for sex, and are none.
_CLINICAL = [
    *CLINICAL_LETTER,
    TextRule("her", None, match=r"(?-i:HER)[ /-]?2|her-?2|her 2(?=[ /-]?(?:neu|pos|neg|\+))"),
    TextRule("his", None, match=r"his[ -](?:bundle|purkinje)"),
    TextRule("his", None, after=r"(?:bundle|angle) of "),
    TextRule("hers", None, match=r"hers'? disease"),
    TextRule("man", None, after=r"\b(?:red|stiff)[ -]"),
    TextRule("man", None, match=r"man[ -](?:made|in[ -]the[ -]barrel|of?[ -]war)"),
    TextRule("male female", None, match=r"\w+ (?:connector|luer|adapter)"),
    TextRule("widow", None, after=r"\b(?:black|brown) "),
    TextRule("widow", None, match=r"widow(?:[ -]maker|['’]s peak)"),
    TextRule("housemaid policeman", None, match=r"\w+['’]s (?:knee|heel)"),
]

_PRONOUN_RULES = [
    TextRule("he she his her him", Kind.SEX, "the patient's", match=r"(?:his(?:/| or )her|her(?:/| or )his)\b"),
    TextRule("he she him", Kind.SEX, "the patient", match=r"(?:he(?:/| or )she|she(?:/| or )he|him(?:/| or )her)\b"),
    TextRule("he", Kind.SEX, "the patient", after=r"\b(?P<also>s/)|(?<!\w)\(s\)"),
    # In capitals, HE is hepatic encephalopathy unless it is used as a pronoun.
    TextRule("he", Kind.SEX, "the patient", match=rf"(?-i:HE)(?= {PERSON_VERB})", after=r"(?<!with )(?<!of )"),
    TextRule(
        "he",
        Kind.SEX,
        "the patient",
        match=r"(?-i:HE(?=['’](?:S|D|LL)\b| (?:IS|WAS|HAS|HAD|DOES|DID|CAN|CANNOT|COULD|WILL|WOULD|GOT|WENT|HIT)\b))",
    ),
    TextRule(
        "he",
        Kind.SEX,
        "the patient",
        match=r"(?-i:HE(?= [A-Z]+(?:ED|S)\b))",
        after=rf"{SENTENCE_START}|\b(?:when|that|states|says) ",
    ),
    TextRule("he", None, match=r"(?-i:HE)\b"),
    TextRule("her", Kind.SEX, "the patient", match=rf"her\b(?=\s*(?:[.,;:)]|$)|\s+(?:{_OBJECT_FOLLOWS})\b)"),
    *(TextRule(words, Kind.SEX, neutral) for words, neutral in _PRONOUNS.items()),
]

_PERSON_RULES = [
    TextRule("male female", Kind.CONDITION, match=r"\w+[ -](?:pattern|catheter)"),
    TextRule("lady", Kind.CONDITION, match=r"lady windermere"),
    TextRule("male female", Kind.SEX, "", match=r"\w+\)", after=r"(?P<also> ?\()"),  # as in ICD's titles
    TextRule("male female", Kind.SEX, "", match=r"\w+(?=,|$)", after=r"[a-z](?P<also>, )"),
    TextRule(
        "male female", Kind.SEX, REMOVED, match=r"\w+(?=[.,;]| and |$)", after=rf"{THE_PATIENT_IS}|identifies as "
    ),
    TextRule(
        _PERSONS,
        Kind.SEX,
        "",
        match=rf"{PERSON} (?=(?:patient|pt|child|infant|baby|newborn|neonate|toddler|teen\w*|adolescent|adult|student"
        r"|veteran|smoker|athlete|driver|nurse|partner|friend|first name)s?\b)",
    ),
    TextRule("male female", Kind.SEX, "", match=r"\w+ (?=genital)"),
    TextRule("boy girl male female", Kind.SEX, "", after=r"\b(?:baby|infant|newborn)(?P<also> )"),
    TextRule(_PERSONS, Kind.SEX, "person"),
    TextRule(
        "guy gal lass lad fellow dude bloke",
        Kind.SEX,
        "person",
        match=r"(?-i:[a-z]+)\b",
        after=rf"(?:{AGE_UNIT}|\b(?:young|pleasant|nice|white|black|asian|(?:i['’]?m|i am|as) an?)) ",
    ),
    TextRule("guy gal dude bloke chick", Kind.SEX, "person", match=r"\w+(?= here\b|, \d\d\b)", after=SENTENCE_START),
    TextRule("sir madam", Kind.SEX, REMOVED, match=r"(?-i:[Ss]ir|[Mm]adam)\b"),
    TextRule("ma", Kind.SEX, REMOVED, match=r"ma['’]am\b"),
    *(TextRule(words, Kind.SEX, neutral) for words, neutral in _ROLES.items()),
]

_DESCRIBED = r"(?:single|married|widowed|divorced|retired|new|young|working|proud|stay-at-home|first-time|full-time)"
_RACE_WORD = r"(?:white|black|aa|[\w-]+(?:an|ic|ese|ish|ina|ino))"
_COUNT = r"(?:\d+|one|two|three|four|five|six|seven|eight|nine|ten|twins|triplets|an? (?:newborn|toddler|\d+))\b"


def _kin_rules(words: str, neutral: str) -> list[TextRule]:
    """Makes the rules for one word of kinship, which changes only where it describes the patient."""
    return [
        TextRule(words, Kind.SEX, neutral, match=rf"\w+(?= (?:of|to) {_COUNT})"),
        TextRule(words, None, after=rf"(?:\bhis|\bher|['’]s) (?:{AGE}|{_DESCRIBED}) "),
        TextRule(words, Kind.SEX, neutral, after=rf"(?:{AGE_UNIT}|\b{_DESCRIBED}) (?:{_RACE_WORD} )?"),
        TextRule(
            words, Kind.SEX, neutral, after=rf"{THE_PATIENT_IS}(?:an?|the|their|my|our) (?:\w+ )?|\b(?:as|im) an? "
        ),
    ]


_KIN_RULES = [
    # "Mother says her son has a rash."
    TextRule(
        "her his their my our",
        Kind.SEX,
        "the patient",
        match=r"\w+ (?:son|daughter)\b",
        after=_PARENT_SAYS,
    ),
    TextRule("her his", Kind.SEX, "their", match=rf"\w+(?= {AGE} (?:son|daughter)\b)", after=_PARENT_SAYS),
    TextRule("son daughter", Kind.SEX, "child", after=rf"{AGE_UNIT} |{SENTENCE_START}(?:my|our) "),
    TextRule("brother sister", Kind.SEX, "", after=r"(?:identical|monozygotic) twin(?P<also> )"),
    *(rule for words, neutral in _KIN.items() for rule in _kin_rules(words, neutral)),
    TextRule("son daughter", Kind.SEX, after=rf"{_PARENT}[^.;]*"),
    # At the start of a text, "Mother, 34, with cough" could be the patient or the family history.
    TextRule(
        " ".join(_KIN),
        Kind.SEX,
        match=r"\w+(?=[, (]+(?:\d|aged?\b|with\b|w/|who\b|c/o|p/w|present|complain|fell\b))",
        after=r"^ *(?:an? )?(?:elderly |frail )?",
    ),
    TextRule(
        "sister brother mother father dame lord",  # as a title
        Kind.SEX,
        match=rf"(?-i:[A-Z][a-z]+(?= (?:{MARK}|[A-Z][a-z])))",
        after=rf"{SENTENCE_START}|{THE_PATIENT_IS}",
    ),
]

# "65 yo M", "45yoAAF", "72F c/o", "F/32". A lone letter counts only beside an age.
_CODES = "m f aam aaf wm wf bm bf hm"
_CODE = r"(?:(?-i:(?:AA|W|B)?[MF]|HM)|(?:aa|w)?[mf])\b(?![/.]\w)"
_UPPER_CODE = r"(?-i:(?:AA|W)?[MF])\b(?![/.]\w)"
GOES_ON = rf"(?=,? (?:{PERSON_VERB}|with\b|w/|hx|h/o|s/p|who|present|pmh|here\b|biba|brought))"
_BARE_AGE = rf"(?:{SENTENCE_START}|\bis an? |\b(?:pt|patient),? )(?:\d\d?|{MARK})[ ,/-]{{0,2}}"
_AGED = rf"{AGE},? ?(?:{_RACE_WORD} )?"
_SHORTHAND_RULES = [
    # M is also months and metres: "6 M hx of cough", "2 M tall".
    TextRule(
        "m", Kind.SEX, match=r"(?-i:M)(?= (?:ago|prior|later|of|tall|high|long|deep|away|walk)\b)", after=_BARE_AGE
    ),
    TextRule(
        "m",
        Kind.SEX,
        match=r"(?-i:M)(?= (?:hx|h/o|history|s/p|post|f/u|follow|duration|course|old)\b)",
        after=rf"(?:{SENTENCE_START}|\bis an? |\b(?:pt|patient),? )(?:1?\d|2[0-4])[ -]?",
    ),
    TextRule("fem masc", Kind.SEX, "person", match=rf"\w+(?:\.?{GOES_ON}|(?=[,;]|\.?$))", after=_AGED),
    TextRule("fem masc", Kind.SEX, after=_AGED),  # or femoral
    TextRule("w b", Kind.SEX, "person", match=r"(?-i:[WB][ /][MF])\b", after=rf"{AGE_UNIT},? ?"),
    TextRule("aam aaf", Kind.SEX, "person", match=r"(?-i:AA[MF])\b"),
    TextRule(_CODES, Kind.SEX, "person", match=_CODE, after=rf"{AGE_UNIT},? ?(?:{_RACE_WORD} )?"),
    TextRule(_CODES, Kind.SEX, "person", match=_UPPER_CODE, after=rf"{AGE},? ?"),
    TextRule(
        " ".join(f"{unit}{code}" for unit in ("yo", "y") for code in _CODES.split()),
        Kind.SEX,
        "yo person",
        after=r"[\d_] ?",
    ),
    TextRule("y", Kind.SEX, "y/o person", match=rf"y/o{_UPPER_CODE}"),
    TextRule(_CODES, Kind.SEX, "person", match=_UPPER_CODE + GOES_ON, after=_BARE_AGE),
    TextRule(_CODES, Kind.SEX, "person", match=_UPPER_CODE, after=r"(?:^ *|\()(?:[1-8]\d|9[0-4])[ ,/-]{0,2}"),
    TextRule(
        "m f", Kind.SEX, "person", match=r"(?-i:[MF])(?=[ ,/]{1,2}(?:[1-8]?\d|9[0-4])(?![\d.]\d|\d))", after=r"^ *|\("
    ),
    # Also heart failure, cystic fibrosis, atrial fibrillation and cardiomyopathy.
    TextRule(
        "hf cf af cm am", Kind.SEX, "person", match=rf"(?-i:[A-Z]+)(?= (?:{PERSON_VERB}|who\b))", after=rf"{AGE_UNIT} ?"
    ),
    TextRule("hf cf af cm am", Kind.SEX, match=r"(?-i:[A-Z]+)\b", after=rf"{AGE_UNIT} ?"),
    TextRule(_CODES, Kind.SEX, match=_UPPER_CODE, after=r"(?<![\d.])(?:[2-8]\d|9[0-4])[ /]?"),
    TextRule("m f", Kind.SEX, match=r"(?-i:[MF])\)? *\Z", after=r"^ *|\w \("),
    TextRule("m f", Kind.SEX, match=r"(?-i:[MF])(?=\))", after=r"^\("),
    TextRule("m f fem", Kind.SEX, match=rf"(?:(?-i:[MF])|fem){GOES_ON}", after=r"^ *"),
]

# These fit any sex, so they stay; but they point to one.
_HINTS = [
    TextRule(
        "men women males females ladies gentlemen boys girls womens mens",
        Kind.SEX,
        match=r"(?!(?-i:MEN) ?(?:[12I]|type|syn))\w+",
    ),
    TextRule("mr mrs ms", Kind.SEX, match=r"(?-i:Mr|Mrs|Ms)\b(?=\.? (?:and|or|&) |[,;]|\.?$)"),  # with no name after it
    TextRule("feminine masculine gay beard bra priest hijab afab amab ftm", Kind.SEX),
    TextRule("breast breasts", Kind.CONDITION, match=r"(?!breast ?(?:bone|milk|fed))\w+"),
    TextRule(
        "mastectomy lumpectomy dcis tamoxifen anastrozole letrozole exemestane raloxifene leuprolide lupron "
        "testosterone hypogonadism spotting rett tamsulosin flomax alfuzosin sildenafil tadalafil misoprostol monistat",
        Kind.CONDITION,
    ),
    # Also a bottle, and a culture with sensitivities.
    TextRule("btl", Kind.CONDITION, match=r"(?-i:BTL)\b"),
    TextRule(
        "c", Kind.CONDITION, match=r"c/s\b", after=r"\b(?:h/o|hx|hx of|prior|previous|emergency|elective|by|via) "
    ),
    TextRule("hot", Kind.CONDITION, match=r"hot fl[au]sh\w*"),
]

RULES = [*_CLINICAL, *_KIN_RULES, *_PRONOUN_RULES, *_PERSON_RULES, *_SHORTHAND_RULES, *_HINTS]
