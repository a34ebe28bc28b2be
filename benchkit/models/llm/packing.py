"""From a file's rows of weights to the panels of `kernels.llm.formats`."""

import numpy as np

from benchkit.kernels.llm.formats import BLOCK, PANEL, Format, offset_of, word_of
from benchkit.models.tensor import Array


def pack(kind: Format, rows: Array, arch: str) -> Array:
    """`rows` are bytes. Rows of zeros fill the last panel. The result is `[panel][byte]`."""
    if spare := -len(rows) % PANEL:
        rows = np.pad(rows, ((0, spare), (0, 0)))
    if kind in (Format.F32, Format.F16):
        planes = [_plane(rows[:, None], 4 if kind == Format.F32 else 2)]
    elif kind == Format.Q6_K:
        planes = _q6_k(rows.reshape(len(rows), -1, 210), word_of(arch))
    else:
        blocks = rows.reshape(len(rows), -1, 34 if kind == Format.Q8_0 else 18)
        planes = [_plane(blocks[..., :2], 2), _plane(blocks[..., 2:], word_of(arch))]
        if kind == Format.Q8_0:
            planes[1] ^= np.uint8(offset_of(arch, kind))
    return np.concatenate(planes, axis=2).reshape(len(rows) // PANEL, -1)


def _plane(blocks: Array, size: int) -> Array:
    """`[row][block][byte]` to `[panel][block][byte]`, where rows take turns every `size` bytes."""
    items = np.ascontiguousarray(blocks).view(f"<u{size}")
    turned = items.reshape(-1, PANEL, *items.shape[1:]).transpose(0, 2, 3, 1).copy()
    return turned.reshape(*turned.shape[:2], -1).view(np.uint8)


def _q6_k(blocks: Array, word: int) -> list[Array]:
    """A file's block has 256 weights: low nibbles, top bits, 16 small scales, and one f16."""
    count = len(blocks)
    # In each 128, the nibbles of weights 64 apart share a byte, as do the top bits of those 32.
    low = blocks[..., :128].reshape(count, -1, 1, 64)
    low = np.concatenate([low & 15, low >> 4], axis=2).reshape(count, -1, 2, BLOCK // 2)
    high = blocks[..., 128:192].reshape(count, -1, 1, 32)
    high = np.concatenate([high >> shift & 3 for shift in (0, 2, 4, 6)], axis=2)
    # Four bytes at once, as none overflows into the next.
    words = high.view("<u4").reshape(count, -1, 2, 4)
    tops = words[..., 0] | words[..., 1] << 2 | words[..., 2] << 4 | words[..., 3] << 6
    return [
        _plane(np.repeat(blocks[..., 208:], 256 // BLOCK, axis=1), 2),
        _plane(low[:, :, 0] | low[:, :, 1] << 4, word),
        _plane(tops.view(np.uint8), word),
        _plane(blocks[..., 192:208].reshape(count, -1, 2), 1),
    ]
