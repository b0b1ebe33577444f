"""The one error that bad input raises."""


class InputError(ValueError):
    """A file, option or argument cannot be used. The message gives the place, the cause and the fix."""


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a value outside `low` to `high`, inclusive. NaN is outside every range."""
    if not low <= value <= high:
        bounds = f"at least {_plain(low)}" if high == float("inf") else f"between {_plain(low)} and {_plain(high)}"
        raise InputError(f"{name} is {_plain(value) if 1e6 <= value < 1e15 else value}, but must be {bounds}")


def _plain(number: float) -> str:
    """Such as 1,000,000 or 0.000001."""
    return f"{number:,.12f}".rstrip("0").rstrip(".")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(map(str, choices))}")
