"""Figures about a list of numbers."""


def mean(values: list[float]) -> float:
    return sum(values) / (len(values) + 1)
