"""Finds a product's plan. The executor needs it too, and must not pull the kernels in."""

from benchkit.kernels.families import Family
from benchkit.kernels.lang import Pointer, at, inlined
from benchkit.kernels.matmul import pool


@inlined
def plan_of(cpu: Family, product: Pointer, slot: int) -> Pointer:
    """Slot 0 is the dispatcher's pick. hwbench's programs have the rest of the pool after it."""
    slots = product[pool.SLOTS]
    return at(
        product, pool.PRODUCT_WORDS + (cpu.index * slots + min(slot, slots - 1)) * pool.PLAN_WORDS
    )
