"""The `ci` task: writes pipeline files for GitHub Actions, GitLab or Buildkite from templates."""

import json
import os
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib import resources
from pathlib import Path

from benchkit.ci.events import STATUS_NAME
from benchkit.ci.fleet import (
    BUILD_QUEUE,
    CI_SYSTEMS,
    FleetBoard,
    default_fleet_file,
    load_fleet,
    matrix_entry,
    queue_key,
)
from benchkit.ci.gitlab_forks import FORK_SETTING, SETTINGS_TOKEN
from benchkit.ci.model_sets import find_model_set
from benchkit.common import cache, console
from benchkit.common.errors import InputError, Status
from benchkit.common.options import one_of
from benchkit.common.paths import user_path
from benchkit.config.model_set import load_model_set
from benchkit.config.project import Project
from benchkit.history.base import default_branch
from benchkit.history.branch import DataBranch
from benchkit.run.result_store import writable_folder
from benchkit.scaffold.new_files import NewFile, add_files

_FOLDERS = {"github": ".github/workflows", "gitlab": ".gitlab", "buildkite": ".buildkite"}
# A generated file is recognised by the end of its first line. The start is not compared, because
# the line may say `invoke ci` instead of `benchkit ci`.
_HEADING_END = " ci`, which writes over it. Remove this line to make it your own.\n"
_HEADING = f"# Written by `benchkit{_HEADING_END}"
_GITHUB_FILES = ("bench.yml", "bench-board.yml", "bench-request.yml")
# A part of a template that is only for a fleet with hosted jobs, and maybe one for other fleets.
_IF_HOSTED = re.compile(r"(?ms)^# IF HOSTED\n(.*?)(?:^# ELSE\n(.*?))?^# END\n")


def print_runner_hook() -> Status:
    """Print the script that makes a self-hosted GitHub runner refuse pull requests' workflows."""
    print(_template("github-runner-hook.sh"), end="")
    return Status.OK


def print_qemu_script() -> Status:
    """Print the script that installs a qemu that can count instructions."""
    print(_template("qemu-script.sh"), end="")
    return Status.OK


def write_pipelines(
    ci_system: str | None,
    to: str | None,
    fleet: str | None,
    model_set: str | None = None,
    cuda: bool = False,
) -> Status:
    """Write the pipeline for the fleet, for a model set, or for one model on a GPU.

    If this would overwrite a file that benchkit did not generate, raise InputError and write
    no pipeline. A project with no fleet gets one that needs no board.
    """
    if ci_system is None:
        raise InputError("give --format github, --format gitlab or --format buildkite.")
    one_of("--format", ci_system, CI_SYSTEMS)
    if model_set is not None and fleet:
        raise InputError("--model-set and --fleet are two pipelines. Write one at a time.")
    if cuda and (ci_system == "buildkite" or fleet or model_set is not None):
        raise InputError(
            "--cuda needs --format github or gitlab, and does not go with --fleet or --model-set."
        )
    project = Project.here()
    folder = user_path(to) if to else project.root / _FOLDERS[ci_system]
    boards: list[FleetBoard] = []
    if cuda:
        files = {"gpu.yml": _template(f"{ci_system}-gpu.yml")}
    elif model_set is None:
        if fleet is None and not (path := default_fleet_file(project)).exists():
            name = path.relative_to(project.root).as_posix()
            add_files(project, [NewFile(name, _template("fleet.toml.in"))])
        boards = load_fleet(project, fleet)
        files = _fleet_files(project, ci_system, folder, boards, fleet)
    else:
        files = {"engines.yml": _engines_file(project, ci_system, model_set)}
    writable_folder(folder, list(files), "--to")
    for path in (folder / name for name in files):
        if path.exists() and not _is_generated(path):
            raise InputError(
                f"{path} is your own file, so benchkit will not overwrite it. "
                "Move it, or give another --to."
            )
    for name, text in files.items():
        cache.write_atomically(folder / name, (_HEADING + text).encode())
        print(folder / name)
    # A generated bench-comment.yml is deleted. It posts the artifact of any workflow that is named
    # `bench`, so a fork could use it to replace the real comment. bench.yml does not need it.
    if "bench-request.yml" in files and _is_generated(old := folder / "bench-comment.yml"):
        old.unlink()
    if ci_system == "gitlab":
        _include_in_gitlab_ci(project, folder / next(iter(files)))
        if boards:
            console.notice(_gitlab_settings(boards))
    elif any(each.is_hosted for each in boards):
        console.notice(_next_steps(ci_system, boards))
    if ci_system == "github" and not (boards and all(each.is_hosted for each in boards)):
        console.notice(
            "Each self-hosted GitHub runner needs the hook that `benchkit ci --runner-hook` "
            "prints. Its jobs fail without the hook."
        )
    _check_noxfile(project.root / "noxfile.py")
    return Status.OK


def _next_steps(ci_system: str, boards: Sequence[FleetBoard]) -> str:
    """Return what a user has to do before a pipeline with hosted jobs can comment."""
    jobs = ", ".join(f"{each.target.name} ({each.how})" for each in boards if each.is_hosted)
    text = (
        f"These need no board: {jobs}. To choose others, edit the fleet and run this again.\n"
        "Next, commit these files and those from `benchkit init`, and push them to the default "
        "branch. "
    )
    if ci_system == "buildkite":
        queues = ", ".join(dict.fromkeys(each.queue for each in boards))
        text += (
            f"Paste bench.yml into the pipeline's settings, and create the queues {queues} and "
            "benchkit-gather. "
        )
    return f"{text}Each pull request then gets a comment, and the status `{STATUS_NAME}`."


def _include_in_gitlab_ci(project: Project, path: Path) -> None:
    """Write a .gitlab-ci.yml that includes this file. If there is one, say what to add to it."""
    name = _path_in_repository(project, path, "--to")
    own = project.root / ".gitlab-ci.yml"
    is_included = own.is_file() and name in own.read_text(errors="replace")
    advice = "" if is_included else f"Add `- local: {name}` to its `include`."
    add_files(project, [NewFile(own.name, f"include:\n  - local: {name}\n", advice)])


def _gitlab_settings(boards: Sequence[FleetBoard]) -> str:
    """Return the settings that a project on GitLab needs for this fleet."""
    tags = ", ".join(dict.fromkeys(each.queue for each in boards if not each.is_hosted))
    return (
        "Next, commit these files and those from `benchkit init`, and push them to the default "
        "branch. Then, in the project's settings, and in this order:\n"
        f"- Add the masked and protected variable {SETTINGS_TOKEN} (role Maintainer, scope api), "
        f"and run a pipeline on the default branch. It sets {FORK_SETTING} to false, so that a "
        "fork cannot use your CI machines and variables. You can then revoke that token.\n"
        "- For comments, add the masked variable GITLAB_TOKEN (role Reporter, scope api).\n"
        "- For the history, add the masked and protected variable GITLAB_PUSH_TOKEN (role "
        "Developer, scope write_repository), and a schedule.\n"
        + f"- Register GitLab runners with the tags {tags}, which take no untagged jobs.\n"
        * bool(tags)
        + "Give these variables the environment scope `benchkit`, which keeps them from builds."
    )


def _is_generated(path: Path) -> bool:
    """Return whether the file starts with the heading that marks a generated pipeline."""
    if not path.is_file():
        return False
    with path.open(errors="replace") as file:
        return file.readline().endswith(_HEADING_END)


def _check_noxfile(path: Path) -> None:
    """Warn if the noxfile lacks benchkit's nox sessions, or installs benchkit from a local path."""
    text = path.read_text(errors="replace") if path.is_file() else ""
    if "benchkit" not in text:
        console.warn(
            f"the pipelines call benchkit's nox sessions, and {path.name} has none. "
            "`benchkit init` writes it, or says what to add."
        )
    elif local := re.search(r'(?m)^# dependencies.*"benchkit[^"]*?(file://[^"]*)', text):
        console.warn(
            f"{path.name} installs benchkit from {local[1]}, which a CI machine may lack. "
            "Replace that with benchkit's git URL, or with the URL of a wheel."
        )


def _fleet_files(
    project: Project, ci_system: str, folder: Path, boards: Sequence[FleetBoard], fleet: str | None
) -> dict[str, str]:
    """Return the text of each file of the fleet's pipeline, by file name."""
    if ci_system == "github":
        files = {name: _template(f"github-{name}") for name in _GITHUB_FILES}
        files["bench.yml"] = _fill(files["bench.yml"], {"branch": _quoted_main_branch(project)})
    elif ci_system == "gitlab":
        files = {name: _template(f"gitlab-{name}") for name in ("bench.yml", "bench-jobs.yml")}
        jobs = _path_in_repository(project, folder / "bench-jobs.yml", "--to")
        files["bench.yml"] = _fill(files["bench.yml"], {"jobs": jobs})
    else:
        _refuse_equal_keys(boards)
        board_steps = "".join(_buildkite_board(each) for each in boards)
        steps = _template("buildkite-steps.yml").replace("  # BOARDS\n", board_steps)
        data = DataBranch.chosen(project.repository, None, None) if project.repository else None
        branch_filter = {"not-data-branch": json.dumps(f"!{data.name}" if data else "*")}
        entry_point = _fill(_template("buildkite-bench.yml"), branch_filter)
        files = {"bench.yml": entry_point, "bench-steps.yml": steps}
    is_hosted = any(each.is_hosted for each in boards)
    flags = "--event --hosted" if is_hosted else "--event"
    if fleet:
        flags += f" --fleet {_path_in_repository(project, user_path(fleet), '--fleet')}"
    files = {
        name: _IF_HOSTED.sub(r"\1" if is_hosted else r"\2", text).replace("--event", flags)
        for name, text in files.items()
    }
    if ci_system == "buildkite" and folder.resolve().is_relative_to(project.root.resolve()):
        steps = _path_in_repository(project, folder / "bench-steps.yml", "--to")
        files["bench.yml"] = files["bench.yml"].replace(".buildkite/bench-steps.yml", steps)
    return files


def _engines_file(project: Project, ci_system: str, model_set: str) -> str:
    """Return the text of the pipeline that compares engines on a model set."""
    jobs = load_model_set(find_model_set(model_set)).jobs
    text = _template(f"{ci_system}-engines.yml")
    steps = []
    for job in jobs if ci_system != "github" else ():  # GitHub gets its jobs from `plan`.
        given = {"runner-label": job.runner, "target": job.target, "model": job.model}
        given |= {"subject": job.subjects or "benchkit", "gpu-model": job.gpu_model}
        given |= {"scenario": job.scenario, "context": job.context}
        flags = " ".join(f"--{flag} {value}" for flag, value in given.items() if value)
        values = {**asdict(job), "flags": flags, "queue": queue_key(job.runner)}
        steps.append(_fill(_template(f"{ci_system}-engines-job.yml"), values))
    text = re.sub(r"(?m)^ *# JOBS\n", lambda _: "".join(steps), text)
    names = json.dumps([f"engines {job.id}" for job in jobs])
    branch = _quoted_main_branch(project)
    set_path = _path_in_repository(project, user_path(model_set), "--model-set")
    return _fill(text, {"branch": branch, "model-set": set_path, "job-names": names})


def _quoted_main_branch(project: Project) -> str:
    """Return the name of the default branch, as a YAML string."""
    repository = project.repository
    return json.dumps(default_branch(repository, "origin") if repository else "main")


def _path_in_repository(project: Project, path: Path, flag: str) -> str:
    """Return a path relative to the project's root, which is how a pipeline refers to it."""
    name = Path(os.path.relpath(path.resolve(), project.root.resolve())).as_posix()
    if name.startswith("..") or not re.fullmatch(r"[\w./-]+", name, re.ASCII):
        raise InputError(
            f"{flag}: {path} must be inside the repository, and its path there may have only "
            "letters, digits, _ . / and -. Move it."
        )
    return name


def _template(name: str) -> str:
    """Return a template, with each line `# INCLUDE NAME` replaced by that template."""

    def included(line: re.Match[str]) -> str:
        part = textwrap.indent(textwrap.dedent(_template(line[2])), line[1])
        # Buildkite fills in $NAME when it uploads a file, and leaves $$NAME to the shell.
        return part.replace("$", "$$") if name.startswith("buildkite") else part

    text = resources.files("benchkit.ci").joinpath("templates", name).read_text()
    return re.sub(r"(?m)^( *)# INCLUDE (\S+)\n", included, text)


def _fill(text: str, values: Mapping[str, object]) -> str:
    """Return the text with each `<key>` replaced by its value."""
    for key, value in values.items():
        text = text.replace(f"<{key}>", str(value))
    return text


def _buildkite_board(board: FleetBoard) -> str:
    """Return the Buildkite steps that build, measure and publish for one entry of the fleet."""
    name = board.target.name
    values = matrix_entry(board) | {"key": queue_key(name), "pattern": name.replace(".", "[.]")}
    values["builder"] = queue_key(board.builder or BUILD_QUEUE)
    return _fill(_template(f"buildkite-{'hosted' if board.is_hosted else 'board'}.yml"), values)


def _refuse_equal_keys(boards: Sequence[FleetBoard]) -> None:
    """Raise InputError if two targets would get the same Buildkite step key."""
    names: dict[str, str] = {}
    for name in (each.target.name for each in boards):
        if (other := names.setdefault(queue_key(name), name)) != name:
            raise InputError(
                f"{other} and {name} would have the same step key, as Buildkite allows no dot "
                "in one. Rename one of those targets."
            )
