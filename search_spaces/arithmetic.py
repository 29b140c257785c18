"""Whole-number rounding, for pages, shards and tiles."""


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def largest_divisor(value: int, at_most: int) -> int:
    return max(n for n in range(1, at_most + 1) if value % n == 0)
