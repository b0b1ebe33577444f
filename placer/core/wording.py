"""Counts and errors as tables and pages write them."""

import math


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def rounded_up(error: float, places: int) -> str:
    """An error is never shown smaller than it is, float dust aside."""
    return f"{math.ceil(error * 10**places - 1e-6) / 10**places:,.{places}f}"
