"""Counts and errors as tables and pages write them."""

import math


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def rounded_up(error: float, places: int) -> str:
    """An error is never shown smaller than it is, float dust aside."""
    return f"{math.ceil(error * 10**places - 1e-6) / 10**places:,.{places}f}"


def decimals(value: float, digits: int) -> int:
    """The decimal places that give `value` so many digits."""
    return max(digits - 1 - math.floor(math.log10(value)), 0) if value > 0 else 0


def gain_text(share: float, error: float | None, plus_minus: str = "+-") -> str:
    return f"{share:z.1%}" + ("" if error is None else f" {plus_minus}{rounded_up(100 * error, 1)}")


def memory_text(gigabytes: float, typical_gigabytes: float) -> str:
    """In the unit that suits the typical size, so that rows compare."""
    size, unit = (gigabytes, "GB") if typical_gigabytes >= 1 else (1000 * gigabytes, "MB")
    return f"{size:,.{decimals(size, 3)}f} {unit}"
