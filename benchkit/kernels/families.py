"""CPU families. A new CPU is a row here; the kernels read these fields as constants."""

# ruff: noqa: E501
from dataclasses import dataclass

# Packed B is cut into panels of this many columns. All families of an architecture share the
# width, so that one program serves whichever family a binary picks at run time.
PANEL_WIDTH = {"x86_64": 16, "aarch64": 12, "arm": 8, "riscv64": 16}

# No family packs more of B at once, so lowering can size the workspace without knowing the CPU.
MAX_BLOCK_FLOATS = 64 * 1024


@dataclass(frozen=True)
class Family:
    name: str
    arch: str
    features: str  # what LLVM may use on top of the target's CPU
    needs: tuple[str, ...]  # the same, as the runner's start-up check names it
    lanes: int  # floats in a vector
    rows: int  # the register tile is rows x (vectors * lanes)
    vectors: int
    row_step: int  # shorter tiles, for the last rows of C, come in multiples of this
    unroll: int  # steps of K in one turn of the inner loop; more can make LLVM spill
    depth: int  # KC: a rows x depth strip of A stays in L1
    block: int  # floats of packed B, KC x NC, that stay in L2
    by_lane: bool = False  # multiply by a lane of a loaded vector, not by a broadcast load

    def __post_init__(self) -> None:
        within_panel = self.panel % self.columns == 0
        panel_a_vector = self.lanes == self.panel and self.vectors <= 2
        if not (within_panel or panel_a_vector):
            raise ValueError(f"{self.name}: the tile would read past the last panel of B")
        if not self.depth * max(self.panel, self.columns) <= self.block <= MAX_BLOCK_FLOATS:
            raise ValueError(f"{self.name}: block must hold one tile and fit the workspace")
        if self.by_lane and self.row_step % self.lanes:
            raise ValueError(f"{self.name}: by_lane needs whole vectors of rows")

    @property
    def panel(self) -> int:
        return PANEL_WIDTH[self.arch]

    @property
    def columns(self) -> int:
        return self.vectors * self.lanes

    def runs_on(self, llvm_features: set[str]) -> bool:
        wanted = {name[1:] for name in self.features.split(",") if name.startswith("+")}
        return wanted <= llvm_features


_K = 1024
_AVX2 = ("avx2", "fma")
# LLVM splits vmla to dodge a hazard that a tile's independent sums never meet.
_NEON32 = "+neon,-slowfpvmlx,-expand-fp-mlx,-vmlx-hazards"

# Best first within an architecture.
# fmt: off
FAMILIES = (
    #      name      arch       LLVM features    needs                lanes rows vec step unroll KC  block
    Family("avx512", "x86_64",  "+avx512f,+fma", (*_AVX2, "avx512f"), 16,   12,  2,  4,   4,    384, 64 * _K),
    Family("avx2",   "x86_64",  "+avx2,+fma",    _AVX2,               8,    6,   2,  2,   4,    384, 48 * _K),
    Family("sse2",   "x86_64",  "",              (),                  4,    4,   2,  2,   4,    256, 32 * _K),
    Family("neon64", "aarch64", "+neon",         ("asimd",),          4,    8,   3,  4,   1,    256, 32 * _K, True),
    Family("neon32", "arm",     _NEON32,         ("neon",),           4,    4,   2,  4,   2,    256, 32 * _K, True),
    Family("scalar", "arm",     "-neon,-d32",    (),                  1,    2,   4,  2,   2,    256, 16 * _K),
    Family("rvv256", "riscv64", "+v,+zvl256b",   ("v", "zvl256b"),    16,   6,   2,  2,   2,    256, 32 * _K),
    Family("rvv128", "riscv64", "+v",            ("v",),              16,   6,   1,  2,   2,    256, 32 * _K),
    Family("scalar", "riscv64", "",              (),                  1,    4,   4,  2,   2,    128, 32 * _K),
)
# fmt: on


def families_of(arch: str) -> dict[str, Family]:
    return {family.name: family for family in FAMILIES if family.arch == arch}
