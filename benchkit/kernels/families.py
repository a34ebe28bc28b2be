"""CPU families. A new CPU is an entry here; the kernels read its fields as constants."""

from dataclasses import dataclass, replace
from functools import cached_property

from benchkit.kernels.matmul.pool import (
    BLOCK_WORDS,
    STRIP_WORDS,
    UNPACKED_A,
    Arithmetic,
    DType,
    Method,
    PoolKernel,
    Tile,
)

# Packed B is cut into panels of this many columns. All families of an architecture share the
# width, so that one program serves whichever family a binary picks at run time.
PANEL_WIDTH = {"x86_64": 16, "aarch64": 12, "arm": 8, "riscv64": 16, "wasm32": 16}


@dataclass(frozen=True)
class Doubled:
    """A family with vectors of two registers. Their chains of dependent steps then overlap."""

    name: str
    arch: str
    lanes: int
    masks: bool


@dataclass(frozen=True)
class Family:
    name: str
    arch: str
    features: str  # what LLVM may use on top of the target's CPU
    needs: tuple[str, ...]  # the same, as the runner's start-up check names it
    lanes: int  # 32-bit lanes in a vector
    pool: tuple[PoolKernel, ...]
    unroll: int = 2  # steps of K in one turn of the inner loop; more can make LLVM spill
    depth: int = 256  # KC: a strip of A this deep stays in L1
    block: int = 32 * 1024  # KC x NC: this many words of packed B stay in L2
    by_lane: bool = False  # multiply by a lane of a loaded vector, not by a broadcast load
    converts_f16: bool = False  # in hardware
    in_order: bool = False  # its cores, or some of them, hide no load and no cache miss
    masks: bool = False  # a masked store is as cheap as a plain one
    vnni: bool = False  # it has `words.dot_bytes`
    extends: str = ""  # a family with the same float kernels, whose tuning serves this one too

    def __post_init__(self) -> None:
        if self.panel % self.lanes:
            raise ValueError(f"{self.name}: a panel of B must hold whole vectors")
        if self.block > BLOCK_WORDS or self.rows * (self.depth + self.lanes) > STRIP_WORDS:
            raise ValueError(f"{self.name}: its blocks must fit a thread's scratch memory")
        for each in self.pool:
            if self.by_lane and each.method == Method.PACKED and each.rows % self.lanes:
                raise ValueError(f"{self.name}: by_lane needs whole vectors of rows")
            if each.method == Method.PANELS and self.panel % (each.vectors * self.lanes):
                raise ValueError(f"{self.name}: a direct tile cannot straddle panels")

    def runs_on(self, llvm_features: set[str]) -> bool:
        wanted = {name[1:] for name in self.features.split(",") if name.startswith("+")}
        return wanted <= llvm_features

    @property
    def index(self) -> int:
        return list(families_of(self.arch)).index(self.name)

    @property
    def panel(self) -> int:
        return PANEL_WIDTH[self.arch]

    @property
    def rows(self) -> int:
        """Of the tallest packed tile, and so of a strip of A."""
        return max(each.rows for each in self.pool if each.method == Method.PACKED)

    @property
    def accumulators(self) -> int:
        return max(each.rows * each.vectors for each in self.pool)

    @property
    def dot_room(self) -> int:
        return max(self.accumulators, self.lanes)

    @property
    def peak_sums(self) -> int:
        """As many independent sums as are known to fit the registers."""
        return self.pool[0].rows * self.pool[0].vectors

    @property
    def tall(self) -> int:
        """Rows of the tile that reads A where it lies, which is the one that nets use."""
        return next(each.rows for each in self.pool if each.method == Method.DIRECT)

    @property
    def wide(self) -> int:
        return next(each.vectors for each in self.pool if each.method == Method.DIRECT)

    @property
    def integers(self) -> Arithmetic:
        """Its best for 8-bit products."""
        return next(filter(self.has, (Arithmetic.QUADS, Arithmetic.PAIRS, Arithmetic.FLOAT)))

    @property
    def doubled(self) -> "Doubled":
        return Doubled(f"{self.name}x2", self.arch, self.lanes * min(2, self.lanes), self.masks)

    def tiles_of(self, kernel: PoolKernel) -> list[Tile]:
        """The kernel's own tile, and smaller ones for the edges of C."""
        direct = kernel.method != Method.PACKED
        adjacent = direct or self.panel % (kernel.vectors * self.lanes) == 0
        main = Tile(kernel.rows, kernel.vectors, kernel.arithmetic, direct, adjacent)
        if kernel.method == Method.DOT:
            return [main._replace(vectors=n) for n in range(kernel.vectors, 0, -1)]
        narrow = [main._replace(vectors=n) for n in (1, 2) if n < kernel.vectors]
        step = 4 if kernel.rows > 6 or (self.by_lane and not direct) else 2
        short = [main._replace(rows=n) for n in range(step, kernel.rows, step)]
        return [main, *narrow, *short]

    def _table(self, *methods: Method) -> tuple[Tile, ...]:
        kernels = (each for each in self.pool if each.method in methods)
        return tuple(dict.fromkeys(tile for each in kernels for tile in self.tiles_of(each)))

    # The tables that `lang.specialise` compiles a function for, row by row.

    @cached_property
    def tiles(self) -> tuple[Tile, ...]:
        return self._table(Method.PACKED, *UNPACKED_A)

    @cached_property
    def dot_tiles(self) -> tuple[tuple[int, int, int], ...]:
        shapes = [tile[:2] for tile in self._table(Method.DOT)]
        return tuple(
            (dtype, *shape) for dtype in (DType.F32, DType.F16, DType.I8) for shape in shapes
        )

    @cached_property
    def layer_tiles(self) -> tuple[tuple[int, int, int], ...]:
        return self._layer_tiles(Arithmetic.FLOAT)

    @cached_property
    def integer_tiles(self) -> tuple[tuple[int, int, int], ...]:
        """A byte has no room for a weight less its zero point, so floats follow QUADS."""
        spare = self.layer_tiles if self.integers == Arithmetic.QUADS else ()
        return (*self._layer_tiles(self.integers), *spare)

    def _layer_tiles(self, arithmetic: Arithmetic) -> tuple[tuple[int, int, int], ...]:
        heights, widths = (self.tall, self.tall - 1, 1), range(1, self.wide + 1)
        return tuple((arithmetic, rows, vectors) for rows in heights for vectors in widths)

    @cached_property
    def formats(self) -> tuple[tuple[int, ...], ...]:
        """By `format_index`: each type as floats, then each arithmetic that has its own."""
        native = [
            (DType.F16 if a == Arithmetic.HALF else DType.I8, a) for a in list(Arithmetic)[1:]
        ]
        converted = [(dtype, Arithmetic.FLOAT) for dtype in (DType.F32, DType.F16, DType.I8)]
        return (*converted, *(each if self.has(each[1]) else () for each in native))

    def has(self, arithmetic: Arithmetic) -> bool:
        return any(each.arithmetic == arithmetic for each in self.pool)


def _pool(**shapes: str) -> tuple[PoolKernel, ...]:
    """Shapes as ROWSxVECTORS, by method or, for packed ones, by arithmetic."""
    kernels = []
    for kind, listed in {**shapes, "generic": "1x1"}.items():
        method = Method.__members__.get(kind.upper(), Method.PACKED)
        arithmetic = Arithmetic.__members__.get(kind.upper(), Arithmetic.FLOAT)
        for rows, vectors in (shape.split("x") for shape in listed.split()):
            kernels.append(PoolKernel(method, int(rows), int(vectors), arithmetic))
    return tuple(kernels)


_AVX2 = Family(
    "avx2",
    "x86_64",
    "+avx2,+fma,+f16c",
    ("avx2", "fma", "f16c"),
    lanes=8,
    pool=_pool(
        packed="6x2 8x1",
        panels="6x2",
        direct="6x2 1x8",
        stream="6x2 1x8",
        dot="4x3 8x1",
        pairs="6x2",
    ),
    unroll=4,
    depth=512,
    block=64 * 1024,
    converts_f16=True,
)
_AVX512 = replace(
    _AVX2,
    name="avx512",
    features=f"{_AVX2.features},+avx512f,+avx512bw",
    needs=(*_AVX2.needs, "avx512f", "avx512bw"),
    lanes=16,
    pool=_pool(packed="12x2 8x3", direct="6x4 1x8", stream="6x4 1x8", dot="6x4 8x1", pairs="12x2"),
    unroll=2,
    block=96 * 1024,
    masks=True,
)
_AVX512_VNNI = replace(
    _AVX512,
    name="avx512vnni",
    features=f"{_AVX512.features},+avx512vl,+avx512dq,+avx512vnni",
    needs=(*_AVX512.needs, "avx512vl", "avx512dq", "avx512_vnni"),
    vnni=True,
    extends="avx512",
)
# Sixteen 128-bit registers and no fused multiply-add, which takes one for its product.
_SSE2 = Family(
    "sse2",
    "x86_64",
    "",
    (),
    lanes=4,
    pool=_pool(
        packed="4x2 6x2",
        panels="4x2",
        direct="4x2 1x8",
        stream="4x2 1x8",
        dot="4x2 8x1",
        pairs="4x2",
    ),
)
_NEON64_SHAPES = {"packed": "8x3 8x2", "direct": "4x4 1x8", "stream": "4x4 1x8", "dot": "4x4 8x1"}
_NEON64 = Family(
    "neon64",
    "aarch64",
    "+neon",
    ("asimd",),
    lanes=4,
    pool=_pool(**_NEON64_SHAPES),
    unroll=4,
    by_lane=True,
    in_order=True,
    converts_f16=True,
)
_NEON82 = replace(
    _NEON64,
    name="neon82",
    features="+neon,+dotprod,+fullfp16",
    needs=("asimd", "asimddp", "asimdhp"),
    pool=_pool(**_NEON64_SHAPES, half="8x3", quads="8x3"),
)
_NEON32 = Family(
    "neon32",
    "arm",
    # LLVM splits vmla to dodge a hazard that a tile's independent sums never meet.
    "+neon,-slowfpvmlx,-expand-fp-mlx,-vmlx-hazards",
    ("neon",),
    lanes=4,
    pool=_pool(packed="4x2", direct="4x2 1x4", stream="4x2 1x4", dot="4x2"),
    by_lane=True,
    in_order=True,
)
_RVV256 = Family(
    "rvv256",
    "riscv64",
    "+v,+zvl256b",
    ("v", "zvl256b"),
    lanes=16,  # two registers
    pool=_pool(packed="6x2 8x1", direct="6x2 1x4", stream="6x2 1x4", dot="4x2"),
    in_order=True,
    masks=True,
)
_RVV128 = replace(
    _RVV256,
    name="rvv128",
    features="+v",
    needs=("v",),
    lanes=8,  # two registers
)
_SCALAR = Family(
    "scalar",
    "riscv64",
    "",
    (),
    lanes=1,
    pool=_pool(packed="4x4", panels="4x4", direct="4x4 1x8", stream="4x4 1x8", dot="4x2"),
    depth=128,
    in_order=True,
)
_FEW_SCALARS = _pool(packed="2x4 4x2", panels="2x4", direct="2x4 1x8", stream="2x4 1x8", dot="4x2")
# wasmtime issues all the loads of a loop's turn first, so they need registers beside the sums.
# Its broadcasts cost more than its loads, which favours a wide tile.
_SIMD128 = Family(
    "simd128",
    "wasm32",
    "+simd128",
    (),
    lanes=4,
    pool=_pool(
        packed="2x4 6x1",
        panels="2x4",
        direct="2x4 1x6",
        stream="2x4 1x6",
        dot="3x2 6x1",
        pairs="4x2",
    ),
    unroll=1,
)
_WASM_SCALAR = replace(_SIMD128, name="scalar", features="-simd128", lanes=1, pool=_FEW_SCALARS)

# Best first within an architecture.
FAMILIES = (
    _AVX512_VNNI,
    _AVX512,
    _AVX2,
    _SSE2,
    _NEON82,
    _NEON64,
    _NEON32,
    replace(_SCALAR, arch="arm", features="-neon,-d32", pool=_FEW_SCALARS, depth=256),
    _RVV256,
    _RVV128,
    _SCALAR,
    replace(_SIMD128, name="relaxed", features="+simd128,+relaxed-simd"),
    _SIMD128,
    _WASM_SCALAR,
)


def families_of(arch: str) -> dict[str, Family]:
    return {family.name: family for family in FAMILIES if family.arch == arch}
