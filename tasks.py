"""benchkit's tasks, for `invoke`. Start with `invoke --list`."""

from benchkit.tasks import namespace

__all__ = ["namespace"]
