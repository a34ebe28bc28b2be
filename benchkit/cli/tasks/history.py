"""The tasks that read or write the history."""

import shlex
import sys
from typing import TYPE_CHECKING

from benchkit.cli.task import task
from benchkit.common.errors import Status
from benchkit.common.paths import user_path
from benchkit.run.options.history import (
    AcceptOptions,
    AppendOptions,
    CompareOptions,
    DiffOptions,
    ExportOptions,
    HistoryOptions,
    ImportOptions,
    SiteOptions,
)

if TYPE_CHECKING:
    from benchkit.run.data_branch import Transfer


@task
def append(options: AppendOptions) -> Status:
    """Record results that were made elsewhere, by benchkit or by another tool.

    Example: benchkit append --results results --push
    """
    from benchkit.run import data_branch

    return _show(data_branch.append(options))


@task
def import_(options: ImportOptions) -> Status:
    """Import the history of tract, github-action-benchmark or asv. Run it again to add what is new.

    Example: benchkit import --from bench-data --push
    """
    from benchkit.run import history_import

    return _show(history_import.import_history(options))


@task
def export(options: ExportOptions) -> Status:
    """Write out the whole history, in tract's layout or as CSV.

    Example: benchkit export --format csv --to exported
    """
    from benchkit.run import data_branch

    return _show(data_branch.export(options))


def _show(transfer: "Transfer") -> Status:
    from benchkit.common import console

    for line in transfer.lines:
        print(console.plain(line))
    return transfer.status


@task
def compare(options: CompareOptions) -> Status:
    """Compare each board's result with its history, and write one comment. Exits 3 if slower.

    Example: benchkit compare --results results --base origin/main --out comment.md
    """
    from benchkit.analysis.gate import exit_status
    from benchkit.ci import artifact
    from benchkit.ci.job_files import add_to_summary, comment_file
    from benchkit.common import cache
    from benchkit.report.comment import render_comment, render_summary
    from benchkit.report.junit_file import JunitFile
    from benchkit.report.verdicts import print_accept_commands, print_headline
    from benchkit.run.compare import compare

    path = None if options.out in (None, "-") else comment_file(user_path(str(options.out)))
    junit = JunitFile(options.junit)
    text = render_comment(comparison := compare(options))
    junit.write_comparison(comparison)
    if path:
        cache.write_atomically(path, text.encode())
        artifact.write_data(path, text, comparison)
    else:
        sys.stdout.buffer.write(text.encode())
    add_to_summary(lambda limit: render_summary(comparison, limit))
    terminal = sys.stdout if path else sys.stderr
    print_accept_commands(comparison, terminal)
    print_headline(comparison, terminal)
    return exit_status(comparison, gate=not options.no_gate)


@task
def diff(options: DiffOptions) -> Status:
    """Compare two result files, with no history. Exits 3 if the second is slower.

    Example: benchkit diff --a before/local.json --b after/local.json
    """
    from benchkit.analysis.gate import exit_status
    from benchkit.report.junit_file import JunitFile
    from benchkit.report.verdicts import print_verdicts
    from benchkit.run.compare import diff

    junit = JunitFile(options.junit)
    junit.write_comparison(comparison := diff(options))
    print_verdicts(comparison, sys.stdout)
    return exit_status(comparison, gate=not options.no_gate)


@task
def accept(options: AcceptOptions) -> Status:
    """Mark a slowdown, a lost bench, a weaker budget or a missing board as intended, in a file.

    Example: benchkit accept --name net.minilm --reason "Twelve layers, for accuracy"
    """
    from benchkit.config.project import Project
    from benchkit.run.accept import accept

    path = accept(project := Project.here(), options)
    print(f"Wrote {path.relative_to(project.root)}. Commit it with your change:")
    print(f"  git add {shlex.quote(str(path))} && git commit")
    return Status.OK


@task
def history(options: HistoryOptions) -> Status:
    """Draw the recorded series in the terminal, with their lasting steps and drifts.

    Example: benchkit history --target cortex-a55 --filter minilm
    """
    from benchkit.common import console
    from benchkit.report.history import print_history, print_json
    from benchkit.run.data_branch import branch_here
    from benchkit.run.history import read_series

    _, _, found = read_series(branch := branch_here(options), options)
    if not found.series:
        console.notice(
            f"{branch.name} has no series yet. `nightly`, `bench` and `import` add them."
        )
    if options.json:
        print_json(found, sys.stdout)
    elif found.series:
        print_history(found, options.all or options.filter is not None, sys.stdout)
    return Status.BAD_INPUT if found.errors else Status.OK


@task
def site(options: SiteOptions) -> Status:
    """Write a dashboard of the history. It opens from a file, or from any static web host.

    Example: benchkit site --to public
    """
    from benchkit.common import console
    from benchkit.report.site.write import write_site
    from benchkit.run.data_branch import branch_here

    page, status = write_site(branch_here(options), options)
    print(console.plain(str(page)))
    return status
