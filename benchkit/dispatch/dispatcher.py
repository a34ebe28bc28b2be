"""Ranks a family's kernels for a product. The matmul bench and model lowering both use this."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from benchkit.dispatch import costs
from benchkit.dispatch.plans import Product, can_run, make_plan, name_of
from benchkit.kernels.families import Family
from benchkit.kernels.matmul.pool import Plan

# By family, the prices that `hwbench --tune` found for one board.
Tuning = Mapping[str, Mapping[str, float]]

# A thread has to be given several times what it costs to hand over work and collect it.
_LEAST_COST_A_THREAD = 1500


@dataclass(frozen=True)
class Candidate:
    name: str
    plan: Plan
    work: Counter[str]


@functools.lru_cache(maxsize=4096)
def candidates(family: Family, product: Product) -> tuple[Candidate, ...]:
    """In the pool's order."""
    found = []
    for kernel in (each for each in family.pool if can_run(each, product)):
        plan = make_plan(family, kernel, product)
        work = costs.count_work(family, kernel, product, plan)
        parts = max(1, int(costs.cost(work, {}, "") / _LEAST_COST_A_THREAD))
        found.append(Candidate(name_of(family, kernel), plan._replace(parts=parts), work))
    return tuple(found)


def rank(family: Family, product: Product, tuning: Tuning) -> list[Candidate]:
    """The pick first. Nothing is timed."""
    prices = tuning.get(family.name) or tuning.get(family.extends, {})
    return sorted(
        candidates(family, product), key=lambda each: costs.cost(each.work, prices, each.name)
    )
