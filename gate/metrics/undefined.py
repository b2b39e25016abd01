"""Why a metric has no value in a cell."""


def is_for_lack_of_cases(reason: str) -> bool:
    """Tells if more cases could give the figure a value."""
    return reason.startswith(("no case has the label", "there are under")) or reason.endswith("to divide by")
