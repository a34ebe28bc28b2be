"""Shorthand for writing vector code as LLVM IR."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir

from benchkit.kernels.lang import FamilyType
from benchkit.kernels.simd import VectorType, call_llvm
from benchkit.kernels.words import from_half

I8, I16, I32, I64, F32 = *map(ir.IntType, (8, 16, 32, 64)), ir.FloatType()


class Emitter:
    def __init__(self, context: Any, builder: Any, cpu: FamilyType, breadth: int = 1) -> None:
        """Its vectors have `breadth` times the family's lanes."""
        self._context, self._cpu = context, cpu
        self.b, self.family, self.lanes = builder, cpu.family, breadth * cpu.family.lanes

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

    def by(self, operation: str, vector: Any, number: float) -> Any:
        return getattr(self.b, operation)(vector, vector.type([number] * vector.type.count))

    def opaque(self, vector: Any) -> Any:
        """The same value, at no cost, though LLVM no longer knows where it came from."""
        if self.family.arch == "wasm32":
            return vector
        if self.lanes == 1:
            scalar = self.b.extract_element(vector, I32(0))
            same = self.b.asm(ir.FunctionType(I32, [I32]), "", "=r,0", [scalar], False)
            return self.repeat(same)
        floats = self.read(vector, F32)
        name = f"llvm.arithmetic.fence.v{floats.type.count}f32"
        return self.b.bitcast(call_llvm(self.b, name, floats.type, floats), vector.type)

    def add(self, sums: Any, more: Any) -> Any:
        """In this very order. LLVM would put all the sums last, and spill the products."""
        return more if sums is None else self.opaque(self.b.add(sums, more))

    def from_finite_half(self, bits: Any) -> Any:
        if self.family.arch != "riscv64":
            return self.word(from_half, self.resize("zext", bits, I32))
        # Shorter, but by way of subnormal floats, which others flush to zero or are slow at.
        moved = self.by("and_", self.by("shl", self.resize("sext", bits, I32), 13), ~(7 << 28))
        return self.by("fmul", self.read(moved, F32), 2.0**112)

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
