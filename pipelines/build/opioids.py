"""What counts as an opioid analgesic, and what gives one away in a text."""

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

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
_REVEALS_LABEL = (
    f"{_INGREDIENTS}|{_BRANDS}|opioids?|opiates?|opium|narcotics?|heroin|naloxone|narcan|suboxone|subutex|pca pump"
)


def blank_opioids(texts: pd.Series) -> pd.Series:
    """Replaces each opioid's name with MIMIC's own mark for removed text, so that a blank gives no label away."""
    blanked = pc.replace_substring_regex(
        pa.array(texts, pa.large_string()), rf"(?i)\b(?:{_REVEALS_LABEL})(\b|\d)", r"___\1"
    )
    return blanked.to_pandas().set_axis(texts.index)
