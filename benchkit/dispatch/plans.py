"""How each kernel of a pool would block a product, and which compiled tiles it would use."""

import math
from dataclasses import dataclass

from benchkit.kernels.families import Family
from benchkit.kernels.matmul.pool import STEPS, Arithmetic, DType, Method, Plan, PoolKernel, Tile

_EXACT_I8_DEPTH = 1024  # sums of this many i8 products are exact in an f32
_L1_WORDS = 4096  # half of a small L1
_KINDS = {Arithmetic.HALF: "half", Arithmetic.PAIRS: "pairs", Arithmetic.QUADS: "quads"}


@dataclass(frozen=True)
class Product:
    m: int
    k: int
    n: int
    dtype: DType = DType.F32
    a_row: int = 0  # strides, in elements
    a_column: int = 1
    b_row: int = 0
    b_column: int = 1

    @classmethod
    def dense(cls, m: int, k: int, n: int, dtype: DType = DType.F32) -> "Product":
        return cls(m, k, n, dtype, a_row=k, b_row=n)


def ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def columns_of(family: Family, kernel: PoolKernel) -> int:
    if kernel.method in (Method.DOT, Method.GENERIC):
        return kernel.vectors
    return kernel.vectors * family.lanes * (2 if kernel.arithmetic == Arithmetic.HALF else 1)


def name_of(family: Family, kernel: PoolKernel) -> str:
    if kernel.method == Method.GENERIC:
        return "generic"
    is_matvec = kernel.method == Method.DOT and kernel.vectors == 1
    kind = "matvec" if is_matvec else _KINDS.get(kernel.arithmetic, kernel.method.name.lower())
    return f"{kind}_{kernel.rows}x{columns_of(family, kernel)}"


def can_run(kernel: PoolKernel, product: Product) -> bool:
    if not kernel.takes(product.dtype):
        return False
    if kernel.method == Method.PACKED:
        return True
    if kernel.method == Method.PANELS:
        return product.a_column == 1
    needs_rows_of_a = kernel.method != Method.GENERIC
    needs_rows_of_b = kernel.method in (Method.DIRECT, Method.STREAM)
    return not (
        (needs_rows_of_a and product.a_column != 1) or (needs_rows_of_b and product.b_column != 1)
    )


def _balanced(total: int, most: int, unit: int) -> int:
    """Equal blocks of whole units: a short last one would cost a whole pass."""
    most = max(unit, most // unit * unit)
    return max(1, ceil_div(ceil_div(total, max(1, ceil_div(total, most))), unit)) * unit


def make_plan(family: Family, kernel: PoolKernel, product: Product) -> Plan:
    m, k, n, method = product.m, product.k, product.n, kernel.method
    columns = columns_of(family, kernel)
    if method in (Method.PACKED, Method.PANELS):
        steps, spread = STEPS[kernel.arithmetic], columns // kernel.vectors // family.lanes
        depth = _balanced(k, family.depth * steps, 4)
        whole_panels = math.lcm(columns, family.panel * spread)
        width = _balanced(n, family.block * spread * steps // depth, whole_panels)
    elif method == Method.DIRECT:
        depth = _balanced(k, family.depth, 4)
        width = _balanced(n, family.block // depth, columns)
    elif method == Method.STREAM:
        depth = _balanced(k, 8 if kernel.rows == 1 else 16, 4)
        width = _balanced(n, max(_L1_WORDS // max(m, 1), 512), columns)
    elif method == Method.DOT:
        deepest = _EXACT_I8_DEPTH if product.dtype == DType.I8 else _L1_WORDS
        depth = _balanced(k, min(deepest, max(_L1_WORDS // max(n, 1), 512)), family.lanes)
        width = _balanced(n, family.block // depth, columns)
    else:
        depth, width = _EXACT_I8_DEPTH, max(n, 1)
    takes_strips = method in (Method.PACKED, Method.GENERIC)
    strips = (
        1 if takes_strips else max(1, _L1_WORDS // 2 // (kernel.rows * (depth + min(n, width))))
    )
    blocks = depth, width, strips * kernel.rows
    tiles = [_index(family, kernel, product, tile) for tile in edge_tiles(family, kernel, product)]
    return Plan(method, kernel.arithmetic, kernel.rows, columns, *blocks, 1, *tiles)


def edge_tiles(family: Family, kernel: PoolKernel, product: Product) -> list[Tile]:
    """The smallest tiles that cover the body of C, its right edge, its bottom, and the corner."""
    columns, tiles = columns_of(family, kernel), family.tiles_of(kernel)
    last_rows = product.m % kernel.rows or kernel.rows
    last_vectors = ceil_div((product.n % columns or columns) * kernel.vectors, columns)
    return [
        min(
            (tile for tile in tiles if tile.rows >= rows and tile.vectors >= vectors),
            key=lambda tile: tile.rows * tile.vectors,
        )
        for rows in (kernel.rows, last_rows)
        for vectors in (kernel.vectors, last_vectors)
    ]


def _index(family: Family, kernel: PoolKernel, product: Product, tile: Tile) -> int:
    if kernel.method == Method.DOT:
        return family.dot_tiles.index((product.dtype, tile.rows, tile.vectors))
    return 0 if kernel.method == Method.GENERIC else family.tiles.index(tile)
