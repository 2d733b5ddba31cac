"""Measuring engines side by side, on a machine whose speed drifts."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

# Student's t at 95%, from one degree of freedom on.
T_95 = [12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262]


@dataclass(frozen=True)
class Ratio:
    mean: float
    low: float
    high: float

    @staticmethod
    def of(ours: list[float], theirs: list[float]) -> "Ratio":
        """The geometric mean of the pairs' ratios."""
        logs = [math.log(one / other) for one, other in zip(ours, theirs, strict=True)]
        freedom = len(logs) - 1
        t = T_95[freedom - 1] if freedom <= len(T_95) else 1.96 + 2.372 / freedom + 2.823 / freedom**2
        mean, margin = statistics.mean(logs), t * statistics.stdev(logs) / math.sqrt(len(logs))
        return Ratio(math.exp(mean), math.exp(mean - margin), math.exp(mean + margin))

    def __str__(self) -> str:
        return f"{self.mean:.2f} ({self.low:.2f} to {self.high:.2f})"


def in_pairs(count: int, *sides: Callable[[], dict[str, float]]) -> list[dict[str, list[float]]]:
    """Each side's figures by name. Each round starts with the next side, so that drift favours none."""
    figures: list[dict[str, list[float]]] = [{} for _ in sides]
    for first in range(count):
        for turn in range(len(sides)):
            side = (first + turn) % len(sides)
            for name, value in sides[side]().items():
                figures[side].setdefault(name, []).append(value)
    return figures
