"""The one error that bad input raises."""


class InputError(ValueError):
    """A file, option or argument cannot be used. The message gives the place, the cause and the fix."""


def require_range(name: str, value: float, low: float, high: float) -> None:
    """Refuse a value outside `low` to `high`, inclusive. NaN is outside every range."""
    if not low <= value <= high:
        raise InputError(f"{name} is {value}, but must be between {low:g} and {high:g}")


def require_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, but must be one of {', '.join(map(str, choices))}")
