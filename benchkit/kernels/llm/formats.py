"""How a language model's weights and activations lie in memory. Free of numba, for lowering.

A matrix is cut into panels of PANEL outputs, and a lane of a vector belongs to one output, so no
sum ever crosses lanes. A panel of floats is `[input][PANEL]`. A quantised one is a run of blocks
of BLOCK inputs, and a block is a few planes:

    scales   f16 [PANEL]
    quants   [word][PANEL]: each output's bytes, a word at a time
    Q8_0     32 bytes
    Q4_0     16 bytes: the first 16 inputs in the low nibbles, the others in the high ones
    Q6_K     the same 16; then for each 16 inputs 4 bytes of their top two bits, where inputs 4
             apart share a byte; and last i8 [2][PANEL], the further scale of each 16

Weights are unsigned, and OFFSETS too large. Arm multiplies signed bytes, so Q8_0 is signed there.
"""

from enum import IntEnum

PANEL = BLOCK = 32
# Where a block's planes start.
LOW_BITS, HIGH_BITS, SUB_SCALES = 2 * PANEL, 18 * PANEL, 26 * PANEL


class Format(IntEnum):
    """By GGUF's numbers."""

    F32 = 0
    F16 = 1
    Q4_0 = 2
    Q8_0 = 8
    Q6_K = 14


BLOCK_BYTES = {Format.Q4_0: 18 * PANEL, Format.Q8_0: 34 * PANEL, Format.Q6_K: 28 * PANEL}
OFFSETS = {Format.Q4_0: 8, Format.Q8_0: 128, Format.Q6_K: 32}


def word_of(arch: str) -> int:
    """In bytes. RISC-V has no instruction that adds neighbouring products."""
    return 1 if arch == "riscv64" else 4


def offset_of(arch: str, kind: Format) -> int:
    return 0 if kind == Format.Q8_0 and arch in ("aarch64", "arm") else OFFSETS[kind]


# A block of activations is these floats, then its quants from byte QUANTS on, as i8 or as i16.
# A correction is what the weights' offset takes from the product, before their scale.
SCALE, CORRECTION, SECOND_CORRECTION = range(3)
QUANTS = 16
MAX_RECORD_BYTES = QUANTS + 2 * BLOCK

# What a thread's scratch memory has room for.
MAX_WIDTH, MAX_HEAD = 65536, 512


class Preparation(IntEnum):
    """What is done to a row on its way into a product."""

    COPY = 0
    NORM = 1  # by its root mean square, then times a gain
    GATE = 2  # SiLU, then times a second row
