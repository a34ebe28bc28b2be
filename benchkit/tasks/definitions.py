"""The tasks and their flags. Whatever is here has to keep working in later releases."""

# ruff: noqa: A002
from collections.abc import Sequence

from invoke.context import Context

from benchkit.errors import Status
from benchkit.tasks.flags import task


@task
def targets(_: Context) -> Status:
    """List the targets, and how each would be reached."""
    from benchkit.tasks.listing import list_targets

    return list_targets()


@task
def fetch(_: Context, id: Sequence[str] | None = None) -> Status:
    """Download catalog models into the cache, and print their paths.

    Example: invoke fetch --id all-minilm-l6-v2
    """
    from benchkit.tasks.stages import fetch_models

    return fetch_models(id)


@task
def build(
    _: Context,
    target: Sequence[str] | None = None,
    mode: str | None = None,
    manifest: str | None = None,
    filter: str | None = None,
    ref: str | None = None,
) -> Status:
    """Build a target's runner and programs into the cache. Needs no board.

    Example: invoke build --target cortex-a55
    """
    from benchkit.tasks.selection import Selection
    from benchkit.tasks.stages import build_targets

    return build_targets(Selection.parse(target, None, mode, manifest, filter, ref))


@task
def deploy(
    _: Context,
    target: Sequence[str] | None = None,
    host: str | None = None,
    ssh_config: str | None = None,
    emulate: bool = False,
    mode: str | None = None,
    manifest: str | None = None,
    filter: str | None = None,
    ref: str | None = None,
) -> Status:
    """Build, and upload what the board lacks, without measuring.

    Example: invoke deploy --target cortex-a55 --host root@rock3
    """
    from benchkit.tasks.selection import Selection
    from benchkit.tasks.stages import deploy_targets

    selection = Selection.parse(target, host, mode, manifest, filter, ref)
    return deploy_targets(selection, selection.accesses(emulate, ssh_config))


@task
def bench(
    _: Context,
    target: Sequence[str] | None = None,
    host: str | None = None,
    ssh_config: str | None = None,
    emulate: bool = False,
    mode: str | None = None,
    manifest: str | None = None,
    filter: str | None = None,
    ref: str | None = None,
    samples: str | None = None,
    output: str | None = None,
    origin: str | None = None,
    no_record: bool = False,
    push: bool = False,
    data_branch: str | None = None,
    remote: str | None = None,
) -> Status:
    """Build, deploy and measure a suite, and record the run on the data branch.

    Example: invoke bench --target cortex-a55 --host root@rock3 --samples 5 --push
    """
    from benchkit.tasks.bench import Sampling, bench_targets
    from benchkit.tasks.outlets import Outlets
    from benchkit.tasks.selection import Selection

    selection = Selection.parse(target, host, mode, manifest, filter, ref)
    sampling, accesses = Sampling.parse(samples, origin), selection.accesses(emulate, ssh_config)
    outlets = Outlets.parse(selection, output, not no_record, push, data_branch, remote)
    return bench_targets(selection, accesses, sampling, outlets)
