"""Statistics as pure functions: numbers in, values out."""

from perfci.stats.sequential import Judgement, judge

__all__ = ["Judgement", "judge"]
