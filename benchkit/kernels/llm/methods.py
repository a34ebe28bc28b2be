"""The ways in which CPUs multiply quantised weights by quantised activations, as LLVM IR.

A lane holds a word of four weights. A method takes the word apart into `pieces`, multiplies each
by activations that are the same in every lane, and keeps narrow sums for as long as they fit.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from benchkit.kernels.families import Family
from benchkit.kernels.lang import FamilyType
from benchkit.kernels.llm.formats import BLOCK, Format
from benchkit.kernels.matmul.pool import Arithmetic
from benchkit.kernels.simd import VectorType, call_llvm
from benchkit.kernels.words import dot_bytes, dot_quads

I8, I16, I32, F32 = *map(ir.IntType, (8, 16, 32)), ir.FloatType()
# How many products of a weight and an activation fit an i16.
_ROOM = {Format.Q4_0: 16, Format.Q6_K: 4, Format.Q8_0: 2}


class Emitter:
    """Shorthand over an IR builder."""

    def __init__(self, context: Any, builder: Any, cpu: FamilyType) -> None:
        self._context, self._cpu = context, cpu
        self.b, self.family, self.lanes = builder, cpu.family, cpu.family.lanes

    def word(self, function: Callable[..., Any], *vectors: Any) -> Any:
        """`function(cpu, *vectors)` of the vocabulary, whose lanes are floats by name only."""
        typing, kinds = self._context.typing_context, [VectorType(self.lanes)] * len(vectors)
        kind = typing.resolve_value_type(function)
        signature = typing.resolve_function_type(kind, (self._cpu, *kinds), {})
        arguments = [self._context.get_dummy_value(), *(self.read(each, F32) for each in vectors)]
        return self._context.get_function(kind, signature)(self.b, arguments)

    def load(self, base: Any, offset: int, kind: Any, align: int = 4) -> Any:
        address = self.b.gep(base, [I32(offset)], inbounds=True)
        return self.b.load(self.b.bitcast(address, kind.as_pointer()), align=align)

    def pick(self, x: Any, places: Any, y: Any = None) -> Any:
        order = ir.VectorType(I32, len(places))(list(places))
        return self.b.shuffle_vector(x, x if y is None else y, order)

    def repeat(self, scalar: Any) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
        return self.pick(self.b.insert_element(empty, scalar, I32(0)), [0] * self.lanes)

    def read(self, vector: Any, element: Any) -> Any:
        """The same bits."""
        bits = vector.type.count * getattr(vector.type.element, "width", 32)
        return self.b.bitcast(vector, ir.VectorType(element, bits // getattr(element, "width", 32)))

    def resize(self, how: str, vector: Any, element: Any) -> Any:
        return getattr(self.b, how)(vector, ir.VectorType(element, vector.type.count))

    def by(self, operation: str, vector: Any, number: int) -> Any:
        return getattr(self.b, operation)(vector, vector.type([number] * vector.type.count))

    def add(self, sums: Any, more: Any) -> Any:
        """In this very order. LLVM would put all the sums last, and spill the products."""
        if sums is None:
            return more
        total = self.b.add(sums, more)
        if self.family.arch != "x86_64":
            return total
        floats = self.read(total, F32)
        name = f"llvm.arithmetic.fence.v{floats.type.count}f32"
        return self.b.bitcast(call_llvm(self.b, name, floats.type, floats), total.type)

    def add_neighbours(self, vector: Any) -> Any:
        count = vector.type.count
        return self.b.add(*(self.pick(vector, range(first, count, 2)) for first in (0, 1)))

    def x86(self, name: str, element: Any, x: Any, y: Any) -> Any:
        """An instruction that halves the count of elements. LLVM joins AVX2's two on AVX-512."""
        count = x.type.count
        if self.lanes <= 8:
            full = f"llvm.x86.{'avx2' if self.lanes == 8 else 'sse2'}.{name}"
            return call_llvm(self.b, full, ir.VectorType(element, count // 2), x, y)
        result = ir.VectorType(element, count // 4)
        low, high = (
            call_llvm(self.b, f"llvm.x86.avx2.{name}", result, self.pick(x, at), self.pick(y, at))
            for at in (range(count // 2), range(count // 2, count))
        )
        return self.pick(low, range(count // 2), high)


class Method:
    """As it stands, for instructions that add four products of bytes to each lane."""

    pieces = 1  # of a word
    quant_bytes = 1  # of an activation

    def __init__(self, kind: Format, rows: int, vectors: int, alone: int) -> None:
        """A tile has `rows` by `vectors` sums, or `alone` vectors for a single row."""
        self.kind, self.rows, self.vectors, self.alone = kind, rows, vectors, alone

    @property
    def span(self) -> int:
        """How many pieces' products a narrow sum can hold."""
        return BLOCK

    def weights(self, e: Emitter, word: Any, piece: int) -> Any:
        return word

    def activations(self, e: Emitter, quants: Any, index: int) -> Any:
        return e.repeat(e.load(quants, 4 * index, I32))

    def multiply(self, e: Emitter, narrow: Any, weights: Any, activations: Any) -> Any:
        sums = weights.type(None) if narrow is None else narrow
        if e.family.vnni:
            return e.read(e.word(dot_bytes, weights, activations, sums), I32)
        return e.read(e.word(dot_quads, activations, weights, sums), I32)

    def widen(self, e: Emitter, wide: Any, narrow: Any) -> Any:
        return e.add(wide, narrow)

    def total(self, e: Emitter, wide: Any) -> Any:
        """As one i32 to a lane."""
        return wide


class Sdot(Method):
    def activations(self, e: Emitter, quants: Any, index: int) -> Any:
        return e.pick(e.load(quants, index // 4 * 16, ir.VectorType(I32, 4)), [index % 4] * 4)


class Maddubs(Method):
    """x86's products of bytes, added in pairs to i16. They would saturate on Q8_0."""

    @property
    def span(self) -> int:
        return _ROOM[self.kind] // 2

    def multiply(self, e: Emitter, narrow: Any, weights: Any, activations: Any) -> Any:
        operands = e.read(weights, I8), e.read(activations, I8)
        return e.add(narrow, e.x86("pmadd.ub.sw", I16, *operands))

    def widen(self, e: Emitter, wide: Any, narrow: Any) -> Any:
        return e.add(wide, e.x86("pmadd.wd", I32, narrow, narrow.type([1] * narrow.type.count)))


class Pairs(Method):
    """The even bytes and then the odd ones, as pairs of i16."""

    pieces = quant_bytes = 2

    def weights(self, e: Emitter, word: Any, piece: int) -> Any:
        halves = e.read(word, I16)
        return e.by("lshr", halves, 8) if piece else e.by("and_", halves, 0xFF)

    def multiply(self, e: Emitter, narrow: Any, weights: Any, activations: Any) -> Any:
        operands = weights, e.read(activations, I16)
        if e.family.arch == "wasm32":
            return e.add(narrow, call_llvm(e.b, "llvm.wasm.dot", activations.type, *operands))
        return e.add(narrow, e.x86("pmadd.wd", I32, *operands))


class Widening(Method):
    """NEON's products of bytes, each in an i16 of its own."""

    @property
    def span(self) -> int:
        return _ROOM[self.kind]

    def multiply(self, e: Emitter, narrow: Any, weights: Any, activations: Any) -> Any:
        halves = range(8), range(8, 16)
        x, y = e.read(weights, I8), e.read(activations, I8)
        # The activations repeat, so on 32 bits one d register serves both halves.
        theirs = halves if e.family.arch == "aarch64" else halves[:1] * 2
        name = "aarch64.neon.smull" if e.family.arch == "aarch64" else "arm.neon.vmulls"
        products = [
            call_llvm(e.b, f"llvm.{name}.v8i16", ir.VectorType(I16, 8), e.pick(x, i), e.pick(y, j))
            for i, j in zip(halves, theirs, strict=True)
        ]
        return list(map(e.add, narrow or (None, None), products))

    def widen(self, e: Emitter, wide: Any, narrow: Any) -> Any:
        def pairwise(sums: Any, more: Any) -> Any:
            result, kinds = ir.VectorType(I32, 4), "v4i32.v8i16"
            if e.family.arch == "aarch64":
                return e.add(
                    sums, call_llvm(e.b, f"llvm.aarch64.neon.saddlp.{kinds}", result, more)
                )
            if sums is None:
                return call_llvm(e.b, f"llvm.arm.neon.vpaddls.{kinds}", result, more)
            return call_llvm(e.b, f"llvm.arm.neon.vpadals.{kinds}", result, sums, more)

        return list(map(pairwise, wide or (None, None), narrow))

    def total(self, e: Emitter, wide: Any) -> Any:
        return e.add_neighbours(e.pick(wide[0], range(8), wide[1]))


class Singles(Method):
    """One weight to a lane, times a scalar. RVV takes twice as many i16 at once as i32."""

    pieces = 4

    @property
    def span(self) -> int:
        return _ROOM[self.kind] if self.kind == Format.Q4_0 else BLOCK

    def weights(self, e: Emitter, word: Any, piece: int) -> Any:
        if e.lanes == 1:
            top = e.by("shl", word, 24 - 8 * piece)
            return e.by("ashr" if e.family.arch == "arm" else "lshr", top, 24)
        halves = e.resize("trunc", e.by("lshr", word, piece // 2 * 16), I16)
        return e.by("lshr", halves, 8) if piece % 2 else e.by("and_", halves, 0xFF)

    def activations(self, e: Emitter, quants: Any, index: int) -> Any:
        return e.repeat(e.b.sext(e.load(quants, index, I8, 1), I32 if e.lanes == 1 else I16))

    def multiply(self, e: Emitter, narrow: Any, weights: Any, activations: Any) -> Any:
        if self.kind != Format.Q4_0:
            weights, activations = (e.resize("sext", x, I32) for x in (weights, activations))
        return e.add(narrow, e.b.mul(weights, activations))

    def widen(self, e: Emitter, wide: Any, narrow: Any) -> Any:
        return e.add(wide, e.resize("sext", narrow, I32))


def method_of(family: Family, kind: Format) -> Method:
    """The tile is the largest whose sums, narrow and wide, stay in registers."""
    if family.lanes == 1:
        return Singles(kind, 4 if family.arch == "riscv64" else 2, 2, 2)
    if family.arch == "riscv64":
        return Singles(kind, 4, 2, 2)
    if family.vnni:
        return Method(kind, 8, 2, 2)
    if family.has(Arithmetic.QUADS):
        return Sdot(kind, 4, 4, 8)
    if family.arch == "aarch64":
        return Widening(kind, 2 if kind == Format.Q6_K else 4, 2, 4)
    if family.arch == "arm":
        return Widening(kind, 2 if kind == Format.Q6_K else 4, 1, 2)
    if family.lanes == 4:
        return Pairs(kind, 4, 2, 4)
    chosen = Pairs if kind == Format.Q8_0 else Maddubs
    return chosen(kind, 8, 2, 2) if family.lanes == 16 else chosen(kind, 4, 2, 4)
