"""Small pieces of English that messages and reports share."""

from decimal import Decimal


def counted(number: int, noun: str) -> str:
    """Writes a number with its noun, as "1 rule" or "2 rules". The plural must be regular."""
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def capitalized(text: str) -> str:
    """Raises the first letter and, unlike `str.capitalize`, leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def in_100(share: float) -> str:
    """Writes 0.05 as "5.0", rounded as the same figure is where it shows as a share."""
    return f"{Decimal(f'{share:.3f}') * 100:.1f}"
