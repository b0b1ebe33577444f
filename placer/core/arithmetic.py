"""Whole-number arithmetic that several parts need."""

from math import isqrt


def divisors(number: int) -> list[int]:
    """In increasing order."""
    small = [each for each in range(1, isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
