"""The Invoke tasks. Each imports its work only when it runs, so that `--list` is instant."""

from invoke.collection import Collection
from invoke.program import Program

from benchkit import __version__
from benchkit.tasks import definitions

namespace = Collection.from_module(definitions)


def main() -> None:
    """The `benchkit` command."""
    Program(namespace=namespace, name="benchkit", binary="benchkit", version=__version__).run()


__all__ = ["main", "namespace"]
