"""Places buffers in one arena, letting those that are never alive together share bytes."""

from collections.abc import Mapping

from benchkit.models.tensor import Buffer
from benchkit.runner.layout import ALIGNMENT


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def plan(lifetimes: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Given each buffer's first and last call, return the offsets and the arena's size.

    Largest first, each into the lowest gap: "greedy by size" in Pisarchyk and Lee, 2020.
    """
    offsets: dict[Buffer, int] = {}
    for buffer in sorted(lifetimes, key=lambda each: -each.size):
        first, last = lifetimes[buffer]
        taken = sorted(
            (offset, offset + aligned(other.size))
            for other, offset in offsets.items()
            if lifetimes[other][0] <= last and first <= lifetimes[other][1]
        )
        free = 0
        for start, end in taken:
            if start - free >= buffer.size:
                break
            free = max(free, end)
        offsets[buffer] = free
    return offsets, max((at + aligned(each.size) for each, at in offsets.items()), default=0)
