"""Where a run's result goes: the terminal, `--output`, and the data branch."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from benchkit import cache, console
from benchkit.errors import BenchkitError, InputError, Status
from benchkit.history.branch import DEFAULT_NAME, DEFAULT_REMOTE, DataBranch
from benchkit.history.previous import previous_values
from benchkit.report.terminal import print_result, timed_metrics
from benchkit.result import Result
from benchkit.tasks.selection import Selection


@dataclass(frozen=True)
class Outlets:
    folder: Path | None
    json_lines: bool
    several_targets: bool
    branch: DataBranch | None
    record: bool
    push: bool

    @classmethod
    def parse(
        cls,
        selection: Selection,
        output: str | None,
        record: bool,
        push: bool,
        name: str | None,
        remote: str | None,
    ) -> "Outlets":
        repository, branch = selection.project.repository, None
        if push and not (record and repository):
            raise InputError("--push needs a git repository, and does not go with --no-record.")
        if repository:
            name = name or os.environ.get("BENCHKIT_DATA_BRANCH") or DEFAULT_NAME
            remote = remote or os.environ.get("BENCHKIT_REMOTE") or DEFAULT_REMOTE
            branch = DataBranch(repository, name, remote)
            if record:
                branch.check(push=push)
        folder = None if output in (None, "-") else _writable(Path(str(output)).expanduser())
        return cls(folder, output == "-", len(selection.targets) > 1, branch, record, push)

    def unfinished_file(self, result: Result) -> Path:
        return cache.folder("unfinished") / f"{result.id}.json"

    def save(self, result: Result) -> None:
        """After every sample, so that nothing that happens later can lose it."""
        content = result.to_json()
        cache.write_atomically(self.unfinished_file(result), content)
        if self.folder:
            cache.write_atomically(self.folder / f"{result.target}.json", content)

    def deliver(self, result: Result) -> Status:
        self.save(result)
        previous = self._previous(result)
        # Recorded before it is shown: a closed pipe must not cost the run.
        status, notes = self._record(result)
        print_result(result, previous, sys.stderr if self.json_lines else sys.stdout)
        if self.json_lines:
            self._print_lines(result)
        sys.stdout.flush()
        if notes:
            (console.error if status else console.notice)(notes)
        return status

    def _print_lines(self, result: Result) -> None:
        extra: dict[str, object] = {"target": result.target} if self.several_targets else {}
        if result.emulated:
            extra["emulated"] = True
        for name, metric in result.metrics.items():
            print(json.dumps({"metric": name, "value": metric.value, **extra}))

    def _previous(self, result: Result) -> dict[str, float]:
        if self.branch is None or result.emulated:
            return {}
        try:
            return previous_values(self.branch, result, timed_metrics(result))
        except BenchkitError as fault:
            console.warn(f"cannot show the last run: {fault}")
            return {}

    def _record(self, result: Result) -> tuple[Status, str]:
        branch, kept = self.branch, self.unfinished_file(result)
        if not (self.record and branch):
            kept.unlink()
            return Status.OK, "not recorded: this is not a git repository" if self.record else ""
        try:
            branch.check(push=False)  # again: the user has had time to check the branch out
            branch.append(result)
        except BenchkitError as fault:
            return Status.FAILED, f"not recorded: {fault}\nThe result is kept in {kept}."
        kept.unlink()
        done = f"recorded on {branch.name} as {result.id}"
        if not self.push:
            return Status.OK, done
        try:
            branch.push()
        except BenchkitError as fault:
            return Status.FAILED, f"{done}, but not pushed: {fault}\nThe next --push will send it."
        return Status.OK, f"{done}, and pushed to {branch.remote}"


def _writable(folder: Path) -> Path:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with cache.scratch_file(folder) as trial:
            trial.touch()
    except OSError as fault:
        raise InputError(
            f"--output {folder}: {fault.strerror}. Give a folder to write in."
        ) from None
    return folder
