"""What hwbench runs: its probes, its shapes, and the shapes that it calibrates on."""

from collections.abc import Sequence

from benchkit.boards.probe import Probe
from benchkit.config.benches import Bandwidth, Matmul
from benchkit.dispatch.fitting import seeded_sides
from benchkit.errors import InputError

# tract's battery, so that figures carry over. M, K, N.
GATED = ((512, 512, 120), (256, 256, 256), (192, 288, 1225), (64, 64, 64))
REPORTED = (
    (512, 512, 512),
    (512, 512, 1),
    (2048, 2048, 1),
    (32, 27, 22201),
    (20, 256, 2),
    (50, 256, 4),
)

_SLOW_BOARD_LIMIT = 5_000_000  # M·K·N, for 32-bit Arm and emulators
_L1_BYTES = 16 * 1024  # fits every L1
_MIB = 2**20


def battery(*, slow: bool) -> dict[Matmul, bool]:
    """Each shape, and whether it is gated."""
    return {
        Matmul(*sides, dtype, whole_pool=True): sides in GATED
        for dtype in ("f32", "f16", "i8")
        for sides in (*GATED, *REPORTED)
        if not slow or sides[0] * sides[1] * sides[2] <= _SLOW_BOARD_LIMIT
    }


def calibration_shapes(*, slow: bool) -> list[Matmul]:
    """None is in the battery, so that the gate still tests the model and not its memory."""
    limit = _SLOW_BOARD_LIMIT * (4 if slow else 20)
    drawn = [
        *seeded_sides(1, 30, 2048),
        *((m + 40, k + 40, n + 40) for m, k, n in seeded_sides(2, 20, 1024)),
    ]
    sides = [(m, k, n) for m, k, n in drawn if m * k * n <= limit]
    types = ("f32", "f32", "f16", "f32", "i8")
    return [Matmul(*each, types[i % len(types)], whole_pool=True) for i, each in enumerate(sides)]


def bandwidth_probes(levels: Sequence[str], probe: Probe, *, emulated: bool) -> list[Bandwidth]:
    cores = probe.physical_cores
    counts = sorted({cores, *(2**power for power in range(cores.bit_length()))})
    # Well past the last cache, and well within the board's memory.
    size = min(
        max(64 * _MIB, 4 * max(probe.facts.get("caches", {}).values(), default=0)), 1024 * _MIB
    )
    size = min(size, probe.facts.get("memory_bytes", 4 * size) // 4 // _MIB * _MIB)
    sizes = {"l1": _L1_BYTES, "memory": 4 * _MIB if emulated else size}
    return [Bandwidth(level, sizes[level], n) for level in levels for n in counts]


def refuse_too_large(benches: Sequence[object], probe: Probe) -> None:
    memory = probe.facts.get("memory_bytes")
    for bench in benches:
        if memory and isinstance(bench, Matmul) and bench.memory_bytes > memory:
            raise InputError(
                f"{bench.name} takes {bench.memory_bytes // _MIB} MiB, and the board has "
                f"{memory // _MIB} MiB. Shrink it."
            )
