"""How an operator is declared, and how it reads its settings."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from benchkit.models import calls
from benchkit.models.calls import Value
from benchkit.models.layers.pending import Lazy, settled
from benchkit.models.nets.graph import Node
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import Array, Tensor

Operand = Value | Lazy
# Takes the program, the node and its inputs. Gives its output, or a list of them.
Lowering = Callable[..., Operand | Sequence[Operand]]
_Lowering = TypeVar("_Lowering", bound=Lowering)

OPERATORS: dict[str, Lowering] = {}
FUSED: dict[str, Lowering] = {}  # those that only rewriting makes
TAKES_LAZY: set[str] = set()  # the others are given their inputs computed


def operator(
    *names: str, lazy: bool = False, table: dict[str, Lowering] = OPERATORS
) -> Callable[[_Lowering], _Lowering]:
    def register(lowering: _Lowering) -> _Lowering:
        table.update(dict.fromkeys(names, lowering))
        TAKES_LAZY.update(names if lazy else ())
        return lowering

    return register


def constant(name: str, value: Operand) -> Array:
    if isinstance(array := settled(value), Tensor):
        raise ValueError(f"its {name} must be constant, not computed from the inputs")
    return array


def known(node: Node, name: str, value: Operand | None, default: Any = None) -> Any:
    """A setting that older opsets give as an attribute, and newer ones as an input."""
    return node.attributes.get(name, default) if value is None else constant(name, value).tolist()


def axes_of(axes: Iterable[int], rank: int) -> list[int]:
    return sorted(range(rank)[axis] for axis in axes)


def reshaped(program: ProgramBuilder, x: Value, shape: Iterable[int]) -> Value:
    return (
        calls.regroup(program, x, tuple(shape))
        if isinstance(x, Tensor)
        else x.reshape(tuple(shape))
    )


def along(program: ProgramBuilder, row: Value, axis: int, rank: int) -> Value:
    """One value, or one for each index of that axis, shaped to broadcast."""
    return reshaped(program, row, (row.size, *[1] * (rank - 1 - axis)) if row.size > 1 else ())
