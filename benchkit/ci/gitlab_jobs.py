"""The child pipeline that `plan --format gitlab --event` prints: the jobs for one event.

Each job extends a hidden job of the generated file bench-jobs.yml, which holds the scripts.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from benchkit.ci.events import CiEvent
from benchkit.ci.fleet import BUILD_QUEUE, FleetBoard, matrix_entry

_EVENT_VALUES = ("kind", "origin", "head", "base", "pr", "require", "ladder", "expect")
_ENTRY_VALUES = {"TARGET": "target", "MANIFEST": "manifest", "LIMIT": "seconds", "HOW": "how"}
_Job = dict[str, Any]


def child_pipeline(
    event: CiEvent,
    boards: Sequence[FleetBoard],
    values: Mapping[str, str],
    awaits_approval: bool,
) -> str:
    """Return the pipeline as JSON, which is also YAML. `values` are the outputs of `plan`."""
    shared = {key.upper(): values[key] for key in _EVENT_VALUES}
    is_recorded = event.kind in ("nightly", "manual")
    jobs: dict[str, _Job] = {}
    measuring = []  # the names of the jobs that give results
    for board in boards:
        name, entry = board.target.name, matrix_entry(board) | {"how": board.how}
        own = shared | {key: str(entry[each]) for key, each in _ENTRY_VALUES.items()}
        place = {"timeout": f"{board.minutes} minutes", **_tags(board.queue)}
        if board.is_hosted:
            jobs[measure := f"{board.how} {name}"] = _job("hosted", own, needs=[], **place)
        else:
            jobs[build := f"build {name}"] = _job("build", own, needs=[], **_tags(board.builder))
            jobs[measure := f"bench {name}"] = _job("bench", own, needs=[build], **place)
        measuring.append(measure)
        if is_recorded:
            jobs[f"record {measure}"] = _job("record", own, needs=[measure])
    if measuring and not is_recorded:
        # `needs` takes at most 50 jobs, so this job waits for the earlier stages instead.
        jobs["verdict"] = _job("verdict", shared, dependencies=measuring)
    if awaits_approval:
        jobs["boards need approval"] = _job("approval", shared)
    elif not jobs:  # GitLab refuses a pipeline that has no job.
        jobs["not measured"] = _job("note", {"NOTE": event.skip_reason or "no target has a job"})
    if event.kind == "pr":  # A newer push cancels these, and no other run is ever cancelled.
        jobs = {name: job | {"interruptible": True} for name, job in jobs.items()}
    return json.dumps(jobs, indent=2)


def _job(template: str, values: Mapping[str, str], **keys: object) -> _Job:
    # The values are not given as `variables`, because a project's variable of the same name, such
    # as TARGET, would override them.
    words = " ".join(f"{key}={shlex.quote(value)}" for key, value in values.items())
    return {"extends": f".{template}", "before_script": [f"export {words}"], **keys}


def _tags(queue: str | None) -> dict[str, list[str]]:
    """Return the key that chooses a job's CI machine. Builds go to any that takes untagged jobs."""
    return {"tags": [queue]} if queue and queue != BUILD_QUEUE else {}
