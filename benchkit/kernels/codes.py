"""The numbers by which programs name kernels. Free of numba, so that lowering can import it."""

from enum import IntEnum


class Kernel(IntEnum):
    MATMUL = 1
    ELEMENTWISE = 2
    COPY = 3
    GATHER = 4
    SOFTMAX = 5
    ROW_SUM = 6
    INT_TO_FLOAT = 7
    PEAK = 8
    READ = 9

    LOOP = 40  # the executor's own: it runs the next calls again and again, and times each turn
    EMBED = 41
    PREPARE = 42
    PROJECT = 43
    REMEMBER = 44
    ATTEND = 45
    PICK = 46


# What is compiled together. Each unit is a module of `runner.units`.
UNITS = {
    "llm": (
        Kernel.EMBED,
        Kernel.PREPARE,
        Kernel.PROJECT,
        Kernel.REMEMBER,
        Kernel.ATTEND,
        Kernel.PICK,
    ),
    "matmul": (Kernel.MATMUL,),
    "probes": (Kernel.PEAK, Kernel.READ),
    "tensor": (
        Kernel.ELEMENTWISE,
        Kernel.COPY,
        Kernel.GATHER,
        Kernel.SOFTMAX,
        Kernel.ROW_SUM,
        Kernel.INT_TO_FLOAT,
    ),
}
CORE = "run"  # the rest of the runner


def symbol_of(unit: str, family: str) -> str:
    return f"benchkit_{unit}_{family}"


class Function(IntEnum):
    """What the elementwise kernel applies. From SQRT on, the second operand is unused."""

    ADD = 1
    SUB = 2
    MUL = 3
    DIV = 4
    SQRT = 5
    RELU = 6
    EXP = 7
    ERF = 8
    TANH = 9
    SIGMOID = 10
