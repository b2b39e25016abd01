"""What counts as an opioid analgesic, and what gives one away in a text."""

import re

_INGREDIENTS = (
    "morphine|hydromorphone|oxycodone|hydrocodone|oxymorphone|fentanyl|sufentanil|remifentanil|alfentanil|tramadol"
    "|tapentadol|methadone|codeine|meperidine|pethidine|buprenorphine|butorphanol|nalbuphine|levorphanol|propoxyphene"
    "|diamorphine|dihydrocodeine"
)
_BRANDS = (
    "ms[ -]?contin|msir|kadian|roxanol|duramorph|dilaudid|exalgo|oxycontin|roxicodone|roxicet|percocet|percodan"
    "|endocet|vicodin|norco|lortab|opana|duragesic|sublimaze|actiq|ultram|ultracet|nucynta|dolophine|methadose|demerol"
    "|butrans|belbuca|nubain|stadol|darvocet|darvon|zohydro|xtampza|hysingla|tylenol ?#[34]"
)
# As whole words, so that apomorphine and ipratropium are not among them.
ANALGESIC = rf"\b(?:{_INGREDIENTS}|{_BRANDS})\b"
# Combinations with an antagonist treat addiction, and these others a cough.
NOT_FOR_PAIN = (
    r"\b(?:naloxone|naltrexone|guaifenesin|promethazine|homatropine|chlorpheniramine|pseudoephedrine|cough)\b"
)
_TELLING = re.compile(
    rf"\b(?:{_INGREDIENTS}|{_BRANDS}|opioids?|opiates?|opium|narcotics?|heroin|naloxone|narcan|suboxone|subutex"
    r"|pca(?= pump))(?![a-z])"
)


def blank_opioids(text: str) -> str:
    """With MIMIC's own mark for removed text, so that a blank does not itself give the label away."""
    pieces, done = [], 0
    for found in _TELLING.finditer(text.encode("ascii", "replace").decode().lower()):  # keeps every position
        pieces += [text[done : found.start()], "___"]
        done = found.end()
    return "".join([*pieces, text[done:]])
