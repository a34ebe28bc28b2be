from dataclasses import replace

import numpy as np

from benchkit.models import calls
from benchkit.models.program import ProgramBuilder

_PATTERN = np.arange(1, 49, dtype=np.float32)


class FencedBuilder(ProgramBuilder):
    """Puts each buffer that a kernel writes between two fences, which are checked as outputs."""

    _fencing = True

    def constant(self, values):
        return self._plain(super().constant, values)

    def input(self, values):
        return self._plain(super().input, values)

    def _plain(self, make, values):
        self._fencing = False
        tensor = make(values)
        self._fencing = True
        return tensor

    def empty(self, *arguments):
        inside = super().empty(*arguments)
        if not self._fencing:
            return inside
        words, fence = -(-inside.buffer.size // 4), len(_PATTERN)
        whole = super().empty((words + 2 * fence,))
        for part in (slice(0, fence), slice(fence + words, None)):
            calls.copy(self, self.constant(_PATTERN), whole.sliced(0, part))
            self.output(whole.sliced(0, part), _PATTERN, 0, 0)
        # An odd count of f16 ends at the second fence, where an overrun would go.
        start = 4 * (fence + words) - inside.buffer.size
        return replace(inside, buffer=whole.buffer, offset=start // inside.dtype.itemsize)
