"""Writes a cell's number or date as its Excel number format shows it."""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

_TOKEN = re.compile(
    r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|a/p|e[+-]0+|y+|m+|d+|h+|s+(?:\.0+)?|.', re.IGNORECASE | re.DOTALL
)
# A minus before the number or at the end, or brackets around it: not those of "3 T-score" or "3 (base excess)".
_SIGNED = re.compile(r"[-−–]|\D*[-−–]\W*\d|\D*[\d.,]+\W*[-−–]$|\D*\([^\d)]*\d")
_DIGITS = ("0", "#", "?")
_EPOCH = datetime(1900, 1, 1)  # the day of a time or a duration, which has none
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)
# Excel shows these in the order of the reader's country, so the file does not say which.
_LOCAL_DATES = {"mm-dd-yy": "yyyy-mm-dd", "m/d/yy h:mm": "yyyy-mm-dd hh:mm"}


class UnknownFormat(ValueError):
    """A format with conditions, fractions or another calendar."""


def plain_number(number: Decimal) -> str:
    """Writes a number without an exponent or trailing zeros, and without the noise of binary floats."""
    if not number.is_finite() or abs(number.adjusted()) > 30:
        return f"{number:g}"
    return f"{Context(prec=max(12, number.adjusted() + 1)).normalize(number):f}"


def formatted(value: float | date | time | timedelta, style: str) -> str:
    """Writes a value in the Excel number format `style`. Raises UnknownFormat for one that it cannot follow."""
    sections: list[list[str]] = [[]]  # for positive numbers, negative numbers, and zero
    for token in _TOKEN.findall(_LOCAL_DATES.get(style, style)):
        if token == ";":
            sections.append([])
        elif re.match(r"\[[<>=]", token):
            raise UnknownFormat
        else:
            sections[-1].append(token)
    if not isinstance(value, int | float):
        return _date(value, sections[0])

    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel's own precision
    tokens = sections[0]
    if number < 0 and len(sections) > 1:
        tokens = sections[1]
    elif number == 0 and len(sections) > 2:
        tokens = sections[2]
    text = " ".join(_number(abs(number), tokens).split())
    if not any(map(str.isalnum, text)):  # hidden, or a dash for zero, which would read as no value
        return plain_number(number)
    # A prompt has no red. And what the positive number shows too is part of the unit, and no sign.
    signed = number < 0 and _SIGNED.match(text) and text != " ".join(_number(-number, sections[0]).split())
    if number < 0 and not signed and re.search("[1-9]", text):
        return f"-{text}"
    return text


def _number(number: Decimal, tokens: list[str]) -> str:
    places = [i for i, token in enumerate(tokens) if token in _DIGITS]
    if not places:
        return "".join(plain_number(number) if t.lower() in ("general", "@") else _literal(t) for t in tokens)
    if "/" in tokens and "?" in tokens:
        raise UnknownFormat
    point = tokens.index(".") if "." in tokens else places[-1] + 1
    whole = [i for i in places if i < point]
    fraction = [i for i in places if i > point]
    commas = [i for i, token in enumerate(tokens) if token == ","]
    grouping = [i for i in commas if whole and whole[0] < i < whole[-1]]
    # Each % multiplies by a hundred, and each comma after the digits divides by a thousand.
    number = number.scaleb(2 * tokens.count("%") - 3 * (len(commas) - len(grouping)), _EXACT)

    written = dict.fromkeys([*places, *commas], "")
    for i, token in enumerate(tokens):
        if re.fullmatch(r"[eE][+-]0+", token):
            if len(whole) != 1:
                raise UnknownFormat
            number = Context(prec=len(fraction) + 1, rounding=ROUND_HALF_UP).plus(number)
            exponent = number.adjusted() if number else 0
            number = number.scaleb(-exponent)
            written[i] = f"{token[0]}{exponent:+0{len(token) - 1}}"
    rounded = _EXACT.quantize(number, Decimal(1).scaleb(-len(fraction)))
    units, _, decimals = f"{rounded:f}".partition(".")

    # A 0 always shows a digit, and # and ? only one that counts.
    units = units.lstrip("0").zfill(sum(tokens[i] == "0" for i in whole))
    decimals = decimals.rstrip("0").ljust(sum(tokens[i] == "0" for i in fraction), "0")
    units = units or "0"
    if grouping:
        units = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", units)
    else:  # from the right, since text can stand between the digits, as in 000-00
        for i in reversed(whole[1:]):
            written[i] = units[-1:]
            units = units[:-1]
    written |= dict(zip(fraction, decimals, strict=False))
    if "." in tokens:
        written[point] = "." if decimals else ""
    first = whole[0] if whole else point
    written[first] = units + written[first]
    return "".join(written[i] if i in written else _literal(token) for i, token in enumerate(tokens))


def _date(value: date | time | timedelta, tokens: list[str]) -> str:
    moment = _as_datetime(value)
    codes = [token.lower() for token in tokens]
    if not any(re.match(r"s+\.", code) for code in codes):
        moment = (moment + timedelta(seconds=0.5)).replace(microsecond=0)
    elapsed = int((moment - _EPOCH).total_seconds())
    if elapsed < 0 and isinstance(value, timedelta):
        raise UnknownFormat

    hour = moment.hour
    if "am/pm" in codes or "a/p" in codes:
        hour = (hour - 1) % 12 + 1
    numbers = {"d": moment.day, "m": moment.month, "h": hour, "s": moment.second}
    numbers |= {"[h": elapsed // 3600, "[m": elapsed // 60, "[s": elapsed}
    names = {"yy": "%y", "yyyy": "%Y", "mmm": "%b", "mmmm": "%B", "ddd": "%a", "dddd": "%A", "am/pm": "%p"}
    parts = [i for i, code in enumerate(codes) if re.fullmatch(r"\[?([ymdhs])\1*(\.0+)?\]?", code)]
    pieces = []
    for i, code in enumerate(codes):
        if code in names:
            pieces.append(moment.strftime(names[code]))
        elif code == "a/p":
            pieces.append(moment.strftime("%p")[0])
        elif i in parts:
            letters, dot, zeros = code.rstrip("]").partition(".")
            unit = letters[:2] if letters[0] == "[" else letters[0]
            width = len(letters.lstrip("["))
            if unit not in numbers or width > 2:
                raise UnknownFormat
            before = "".join(codes[j] for j in parts if j < i).rstrip("]")
            after = "".join(codes[j] for j in parts if j > i)
            is_minute = unit == "m" and (before.endswith("h") or after.startswith("s"))
            number = moment.minute if is_minute else numbers[unit]
            decimals = f"{moment.microsecond:06}"[: len(zeros)]
            pieces.append(f"{number:0{width}}{dot}{decimals}")
        elif code.isascii() and code.isalpha() and code not in "tz":
            raise UnknownFormat
        else:
            pieces.append(_literal(tokens[i]))
    return " ".join("".join(pieces).split())


def _as_datetime(value: date | time | timedelta) -> datetime:
    if isinstance(value, timedelta):
        return _EPOCH + value
    if isinstance(value, time):
        return datetime.combine(_EPOCH, value)
    if isinstance(value, datetime):
        return value
    return datetime.combine(value, time())


def _literal(token: str) -> str:
    """Returns the text that a token stands for: none for padding, a colour or a language."""
    if token.startswith("[$"):  # a currency, as in [$€-407]
        return token[2:-1].partition("-")[0]
    if token[0] in "[_*":
        return ""
    return token[1:] if token[0] == "\\" else token.strip('"')
