"""The `plan` task: tells a CI pipeline which jobs to run, and on which commits."""

import json
import shlex
from collections.abc import Sequence

from benchkit.ci.events import (
    STATUS_NAME,
    CiEvent,
    read_buildkite_event,
    read_github_event,
    read_gitlab_event,
)
from benchkit.ci.fleet import CI_SYSTEMS, EMULATED, NATIVE, FleetBoard, load_fleet, matrix_entry
from benchkit.ci.gitlab_forks import block_fork_pipelines
from benchkit.ci.gitlab_jobs import child_pipeline
from benchkit.ci.job_files import set_outputs
from benchkit.ci.model_sets import plan_model_set
from benchkit.common import console
from benchkit.common.errors import InputError, Status
from benchkit.common.options import one_of
from benchkit.config import switches
from benchkit.config.project import Project
from benchkit.run.targets import is_on


def plan_jobs(
    ci_system: str,
    fleet: str | None,
    event: bool,
    model_set: str | None = None,
    summary: str | None = None,
    hosted: bool = False,
) -> Status:
    """Print the job matrix of the fleet, or of a model set.

    With `event`, also read the event that started the pipeline, and tell the later jobs what to
    measure. On GitHub those values go into the job's outputs. On Buildkite they are printed as
    shell `export` lines, instead of the matrix. `hosted` says that the pipeline has the steps for
    hosted jobs.
    """
    one_of("--format", ci_system, CI_SYSTEMS)
    if model_set is not None:
        if fleet or event:
            raise InputError("--model-set does not go with --fleet or --event. Leave one out.")
        return plan_model_set(model_set, summary)
    if summary is not None:
        raise InputError("--summary goes with --model-set. Add that, or leave it out.")
    project = Project.here()
    listed = load_fleet(project, fleet)
    if event and not hosted and any(each.is_hosted for each in listed):
        raise InputError(
            "the fleet has [[emulated]] or [[native]] entries, and this pipeline was written "
            f"without them. Run `benchkit ci --format {ci_system}` again, and use the new files."
        )
    boards = [each for each in listed if is_on(each.target)]
    if not switches.is_enabled():
        console.notice(f"benchkit is turned off by {switches.ENABLED}, so there are no jobs.")
        boards = []
    ci_event, has_boards = None, not all(each.is_hosted for each in listed)
    if event:
        if project.repository is None:
            raise InputError("--event needs a git repository. Run this inside one.")
        if ci_system == "github":
            ci_event = read_github_event(project.repository, has_boards=has_boards)
        elif ci_system == "gitlab":
            ci_event = read_gitlab_event(project.repository, has_boards=has_boards)
            if not ci_event.lacks_approval:
                block_fork_pipelines(has_boards=has_boards)
        else:
            counts = any(each.how == EMULATED for each in listed)
            ci_event = read_buildkite_event(project.repository, counts_pushes=counts)
        if ci_event.skip_reason:
            console.notice(f"nothing to run: {ci_event.skip_reason}.")
            boards = []
        boards = [each for each in boards if _runs_for(each, ci_event)]
    if ci_event is None:
        print(_matrix(boards))
        return Status.OK
    if ci_system == "gitlab":
        allowed = [each for each in boards if each.is_hosted or not ci_event.lacks_approval]
        values = _outputs(ci_event, allowed) | _hosted_outputs(allowed)
        print(child_pipeline(ci_event, allowed, values, allowed != boards))
        return Status.OK
    outputs = _outputs(ci_event, boards) | (_hosted_outputs(boards) if hosted else {})
    if ci_system == "buildkite":
        for key, value in outputs.items():
            print(f"export BENCH_{key.upper()}={shlex.quote(value)}")
        return Status.OK
    print(_matrix(boards))
    outputs = {"matrix": _matrix([each for each in boards if not each.is_hosted]), **outputs}
    if hosted:
        outputs["hosted_matrix"] = _matrix([each for each in boards if each.is_hosted])
    set_outputs(outputs)
    return Status.OK


def _runs_for(board: FleetBoard, ci_event: CiEvent) -> bool:
    """Return whether an entry of the fleet is measured for this event."""
    if ci_event.is_push:
        return board.how == EMULATED
    # Each native job gets another machine, so its times are not recorded.
    return board.how != NATIVE or ci_event.kind not in ("nightly", "manual")


def _matrix(boards: Sequence[FleetBoard]) -> str:
    return json.dumps({"include": [matrix_entry(each) for each in boards]})


def _hosted_outputs(boards: Sequence[FleetBoard]) -> dict[str, str]:
    """Return the names of the hosted jobs, and the value of `compare --expect` for all jobs."""
    expected = (f"{e.target.name}:{'emulated' if e.how == EMULATED else 'real'}" for e in boards)
    return {
        "hosted": ",".join(f"{each.how}-{each.target.name}" for each in boards if each.is_hosted),
        "expect": ",".join(expected),
    }


def _outputs(ci_event: CiEvent, boards: Sequence[FleetBoard]) -> dict[str, str]:
    """Return the values that the later jobs need. Each is one plain word, except for `note`."""
    note = "The benches are running." if boards else "Not measured: every board is turned off."
    return {
        "targets": ",".join(each.target.name for each in boards if not each.is_hosted),
        "kind": ci_event.kind,
        "origin": {"nightly": "nightly"}.get(ci_event.kind, "pr" if ci_event.pr else "manual"),
        "head": ci_event.head,
        "base": ci_event.base,
        "pr": ci_event.pr,
        # This becomes --require-ssh or --require-host. A fork's code must not run on the CI
        # machine that reaches a board, and a board's run may not be emulated.
        "require": "ssh" if ci_event.is_fork else "host",
        "ladder": ci_event.ladder,
        "check": STATUS_NAME if ci_event.sets_status else "",
        "note": f"Not measured: {ci_event.skip_reason}." if ci_event.skip_reason else note,
        "built_by": ci_event.built_by,
    }
