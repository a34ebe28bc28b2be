"""Reads the event that started a CI pipeline, and decides what to measure.

In this module a "run" is one run of a CI pipeline or workflow. On GitHub, a pull request goes
through two workflows:

- bench-request.yml starts when the pull request changes or gets a label. A fork can edit this
  workflow, so it has no secrets and reaches no board. It builds an approved fork's bundles, and
  runs a fork's hosted jobs.
- bench.yml starts when bench-request.yml ends. GitHub takes it from the default branch, so it can
  be trusted. It checks the approval itself, measures on the boards, and gives the verdict.

A fork's commit reaches the boards only after a maintainer has approved that exact commit. There are
two ways to approve:

- Add the label `bench-approved` to the pull request. That starts bench-request.yml, and approves
  only the commit of that run. After another push, remove the label and add it again.
- Start bench.yml by hand, with the pull request's number and the commit's full hash.

A fleet with no board needs no label, because the fork's code then runs only in bench-request.yml.

On Buildkite, a fork's build waits at a block step of the pipeline until a maintainer unblocks it. A
pull request from a branch of the repository itself needs no approval.

On GitLab, a fork's own pipeline runs in the fork, and only its hosted jobs measure. A maintainer
approves a commit by starting the project's pipeline by hand, with the number and the full hash.
"""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Any

from benchkit.ci.api_client import field
from benchkit.ci.github import GitHubPullRequest, connect, open_pull_requests, read_payload
from benchkit.ci.gitlab import MergeRequest, head_of_this_job
from benchkit.ci.gitlab_forks import FORK_SETTING
from benchkit.ci.job_files import setting
from benchkit.common.errors import InputError
from benchkit.common.git import FULL_HASH, GitError, Repository

APPROVAL_LABEL = "bench-approved"
STATUS_NAME = "benchkit"  # the commit status that a repository can require
# A run counts as started by the approval label only if it starts this soon after the label.
_LABEL_DELAY = timedelta(minutes=2)
_MANUAL_INPUTS = ("BENCH_PR", "BENCH_SHA", "BENCH_LADDER")  # on Buildkite and on GitLab
_DOCS = re.compile(r"docs/.*|.*\.(md|rst)")  # the paths that count as documentation


@dataclass(frozen=True)
class CiEvent:
    """The work that a pipeline should do, derived from the event that started it.

    `kind` is one of these:

    - "nightly": a scheduled run.
    - "pr": a comparison of `head` with `base`.
    - "manual": a run started by hand on the default branch. Its result is recorded.
    - "trial": a run started by hand on another branch. Its result is not recorded.
    - "ladder": a run that measures with several thread counts.
    """

    kind: str
    head: str  # the commit to measure
    # The trusted commit. CI machines with access to a board check out only this commit. From
    # `head` they get only the built bundle.
    base: str
    pr: str = ""  # the pull request's number
    is_fork: bool = False
    ladder: str = ""  # thread counts, such as 1,2,4,0, where 0 means all cores
    skip_reason: str | None = None  # why nothing is measured
    sets_status: bool = False  # whether this run sets the commit status of `head`
    built_by: str = ""  # the id of the bench-request.yml run that built a fork's code
    is_push: bool = False  # a push to the default branch, for which only emulated targets run
    lacks_approval: bool = False  # a fork's own pipeline on GitLab, which may reach no board


def read_github_event(repository: Repository, *, has_boards: bool) -> CiEvent:
    """Return the work for this run of a GitHub workflow. Without boards, no label is needed."""
    payload, name = read_payload(), os.environ.get("GITHUB_EVENT_NAME")
    base = _checked_out_commit(repository)
    if name == "schedule":
        return CiEvent("nightly", base, base)
    if name == "workflow_run":  # This is bench.yml, after bench-request.yml has ended.
        return _after_request_workflow(payload, base, has_boards)
    if name == "pull_request":  # This is bench-request.yml.
        request, label = field(payload, "pull_request"), field(payload, "label", "name")
        # The label approves only the commit that is the head when the label is added.
        # A later push is a new event, which is not an approval.
        is_approval = field(payload, "action") == "labeled" and label == APPROVAL_LABEL
        event = _from_pull_request(request, base)
        if field(payload, "action") == "labeled" and not is_approval:
            return replace(event, skip_reason=f"only the label {APPROVAL_LABEL} starts a run")
        if event.is_fork and has_boards and not is_approval:
            remedy = f"add the label {APPROVAL_LABEL} (remove it first if it is there)"
            return replace(event, skip_reason=_unapproved_message(event, remedy))
        return event
    number, sha, ladder = [
        str(field(payload, "inputs", key) or "").strip() for key in ("pr", "sha", "threads_ladder")
    ]
    main = field(payload, "repository", "default_branch")
    is_main = os.environ.get("GITHUB_REF") == f"refs/heads/{main}"
    event = _from_manual_start(base, is_main, number, sha, ladder)
    return replace(event, is_push=name == "push")


def _after_request_workflow(payload: Any, default_tip: str, has_boards: bool) -> CiEvent:
    """Return the work for bench.yml, after a run of bench-request.yml has ended.

    A fork can edit bench-request.yml, so this reads only what GitHub itself reports about that run.
    """
    run = field(payload, "workflow_run")
    head = _full_hash(field(run, "head_sha"))
    github, name = connect()
    source, branch = field(run, "head_repository", "full_name"), field(run, "head_branch")
    # For a fork, the payload does not list the pull request, so it is looked up in GitHub's API.
    requests = open_pull_requests(github, name, source, branch) if source and branch else []
    requests = [each for each in requests if field(each, "head", "sha") == head]
    if not requests:
        return CiEvent(
            "pr", head, default_tip, skip_reason="no open pull request has this commit any more"
        )
    # Several pull requests can share this commit, and the commit has only one status. So the pull
    # request into the default branch is preferred.
    request = next(filter(_is_for_default_branch, requests), requests[0])
    event = replace(_from_pull_request(request, _base_of(request, default_tip)), sets_status=True)
    if not event.is_fork:
        return event
    pull_request = GitHubPullRequest(github, name, int(event.pr))
    if has_boards and not _was_started_by_approval(run, pull_request):
        # This becomes the description of a commit status, which GitHub limits to 140 characters.
        remedy = (
            f"a maintainer must review this commit and add the label {APPROVAL_LABEL} "
            "(remove it first if it is there)"
        )
        return replace(event, skip_reason=remedy)
    return replace(event, built_by=str(int(run["id"])))


def _was_started_by_approval(run: Any, request: GitHubPullRequest) -> bool:
    """Return whether the run was started by adding the approval label.

    GitHub does not say which action started a run. It does say who started the run and when, and
    both must match the adding of the label. A run that a later push started would have a different
    user or a later start.
    """
    event = request.last_event_of(APPROVAL_LABEL)
    if field(event, "event") != "labeled" or not (actor := field(event, "actor", "login")):
        return False
    delay = datetime.fromisoformat(run["created_at"]) - datetime.fromisoformat(event["created_at"])
    return actor == field(run, "actor", "login") and timedelta() <= delay <= _LABEL_DELAY


def _is_for_default_branch(request: Any) -> bool:
    return bool(field(request, "base", "ref") == field(request, "base", "repo", "default_branch"))


def _base_of(request: Any, default_tip: str | None) -> str:
    """Return the newest known commit of the branch that a pull request is to be merged into.

    For the default branch that is `default_tip`, if it is given. Otherwise it is the commit that
    GitHub lists as the pull request's base.
    """
    if default_tip and _is_for_default_branch(request):
        return default_tip
    return _full_hash(field(request, "base", "sha"))


def read_buildkite_event(repository: Repository, *, counts_pushes: bool) -> CiEvent:
    """Return the work for this Buildkite build.

    A push to the default branch is skipped, unless `counts_pushes`.
    """
    base, commit = _checked_out_commit(repository), setting("BUILDKITE_COMMIT")
    if (number := setting("BUILDKITE_PULL_REQUEST")).isdecimal():
        source = _owner_and_name(setting("BUILDKITE_PULL_REQUEST_REPO"))
        own = _owner_and_name(setting("BUILDKITE_REPO"))
        event = CiEvent("pr", _full_hash(commit), base, pr=number, is_fork=source != own)
        return _skip_if_nothing_to_measure(repository, event)
    is_main = setting("BUILDKITE_BRANCH") == setting("BUILDKITE_PIPELINE_DEFAULT_BRANCH")
    if setting("BUILDKITE_SOURCE") == "webhook":
        if is_main and counts_pushes:
            return CiEvent("manual", base, base, is_push=True)
        if is_main or setting("BUILDKITE_TAG"):
            return CiEvent(
                "manual", base, base, skip_reason="the next nightly run measures this push"
            )
        # A push to another branch is treated as a pull request. By default, opening a pull request
        # later starts no new build for a commit that Buildkite has already built.
        return _skip_if_nothing_to_measure(repository, CiEvent("pr", _full_hash(commit), base))
    head = _commit_on_branch(repository, commit or "HEAD")
    if setting("BUILDKITE_SOURCE") == "schedule":
        return CiEvent("nightly", head, base)
    number, sha, ladder = map(setting, _MANUAL_INPUTS)
    event = _from_manual_start(base, is_main, number, sha, ladder)
    if not event.pr:
        return replace(event, head=head)
    # Buildkite puts a status on the build's commit, whichever commit was measured. So the status
    # is set only if the two are the same.
    return replace(event, sets_status=event.sets_status and event.head == head)


def read_gitlab_event(repository: Repository, *, has_boards: bool) -> CiEvent:
    """Return the work for this GitLab pipeline. The job has checked out the trusted commit."""
    base = _checked_out_commit(repository)
    if number := setting("CI_MERGE_REQUEST_IID"):
        source = setting("CI_MERGE_REQUEST_SOURCE_PROJECT_ID")
        is_fork = source != setting("CI_MERGE_REQUEST_PROJECT_ID")
        if source != setting("CI_PROJECT_ID") and (has_boards or setting("GITLAB_TOKEN")):
            raise InputError(
                "a fork's pipeline is running in this project. A fork can edit its pipeline, and "
                f"so reach the boards and the token. Set the project's {FORK_SETTING} to false."
            )
        head = _full_hash(head_of_this_job())
        event = CiEvent("pr", head, base, str(int(number)), is_fork, lacks_approval=is_fork)
        return _skip_if_nothing_to_measure(repository, event)
    source, is_main = (
        setting("CI_PIPELINE_SOURCE"),
        setting("CI_COMMIT_BRANCH") == setting("CI_DEFAULT_BRANCH"),
    )
    if source == "schedule":
        return CiEvent("nightly" if is_main else "trial", base, base)
    number, sha, ladder = map(setting, _MANUAL_INPUTS)
    if number and setting("CI_COMMIT_REF_PROTECTED") != "false":
        raise InputError(
            "a merge request's code must not run on a protected branch, whose jobs get the "
            "protected variables. Start this pipeline on a branch that is not protected."
        )
    event = _from_manual_start(base, is_main, number, sha, ladder, _from_merge_request)
    return replace(event, is_push=source == "push")


def _from_merge_request(number: int, default_tip: str, _is_main: bool) -> CiEvent:
    """Return the event that compares the head of one of GitLab's merge requests with its base."""
    request = MergeRequest.open(None, number).read()
    is_for_main = field(request, "target_branch") == setting("CI_DEFAULT_BRANCH")
    base = default_tip if is_for_main else _full_hash(field(request, "diff_refs", "start_sha"))
    source, own = (field(request, f"{side}_project_id") for side in ("source", "target"))
    head = _full_hash(field(request, "sha"))
    return CiEvent("pr", head, base, pr=str(number), is_fork=source is None or source != own)


def _from_github_number(number: int, checked_out: str, is_main: bool) -> CiEvent:
    """Return the event that compares the head of one of GitHub's pull requests with its base."""
    request = GitHubPullRequest.open(None, number).read()
    # The checked-out commit is the base only on the default branch. Any other branch could be the
    # pull request's own.
    return _from_pull_request(request, _base_of(request, checked_out if is_main else None))


def _commit_on_branch(repository: Repository, revision: str) -> str:
    """Return the commit that `revision` names. Raise InputError unless it is in HEAD's history."""
    commit = repository.commit(revision)
    if not commit or repository.text("rev-list", "-1", commit, "--not", "HEAD", "--"):
        raise InputError(
            f"the build's commit, {revision}, is not on the build's branch. "
            "Start the build with HEAD, or with the branch that has that commit."
        )
    return commit


def _from_manual_start(
    base: str,
    is_main: bool,
    number: str,
    sha: str,
    ladder: str,
    read_request: Callable[[int, str, bool], CiEvent] = _from_github_number,
) -> CiEvent:
    """Return the work for a pipeline that was started by hand.

    `number`, `sha` and `ladder` are the inputs that the person typed, and each may be empty.
    """
    if not re.fullmatch(r"([0-9]{1,3}(,[0-9]{1,3})*)?", ladder := ladder.replace(" ", "")):
        raise InputError("the thread ladder is not a list such as 1,2,4,0. Correct it.")
    event = CiEvent("manual" if is_main else "trial", base, base)
    if number:
        if not re.fullmatch(r"[#!]?[1-9][0-9]{0,8}", number):
            raise InputError("the pull request is not given as a number, such as 42. Correct it.")
        event = read_request(int(number.lstrip("#!")), base, is_main)
        # The full hash is required, because a fork can make another commit with the same prefix.
        if (event.is_fork or sha) and sha.lower() != event.head:
            raise InputError(_unapproved_message(event, "start the run again with its full hash"))
    if ladder:
        return replace(event, kind="ladder", ladder=ladder)
    return replace(event, sets_status=bool(number))


def _from_pull_request(request: Any, base: str) -> CiEvent:
    """Return the event that compares a pull request's head with `base`.

    A pull request whose source repository was deleted counts as a fork's.
    """
    source, own = (field(request, side, "repo", "full_name") for side in ("head", "base"))
    if not isinstance(number := field(request, "number"), int):
        raise InputError("the event has no pull request. Check GITHUB_EVENT_PATH.")
    head = _full_hash(field(request, "head", "sha"))
    return CiEvent("pr", head, base, pr=str(number), is_fork=source is None or source != own)


def _unapproved_message(event: CiEvent, remedy: str) -> str:
    return f"the head of #{event.pr}, {event.head}, is not approved. Review it, and {remedy}"


def _full_hash(text: object) -> str:
    """Return the text if it is a full commit hash, or raise InputError."""
    if not (isinstance(text, str) and FULL_HASH.fullmatch(text)):
        raise InputError("the event names no commit by its full hash. Start the run on a commit.")
    return text


def _checked_out_commit(repository: Repository) -> str:
    return repository.require_commit("HEAD")


def _owner_and_name(url: str) -> list[str]:
    """Return a repository's owner and name, which are the same in its SSH and HTTPS URLs."""
    return re.split("[:/]", url.lower().removesuffix(".git"))[-2:]


def _skip_if_nothing_to_measure(repository: Repository, event: CiEvent) -> CiEvent:
    """Return the event with `skip_reason` if there is nothing to measure, or with `sets_status`."""
    repository.run("fetch", "--quiet", "origin", event.head, timeout=300)
    try:
        fork_point = repository.text("merge-base", event.base, event.head)
    except GitError:  # There is no common ancestor, as after a push to the data branch.
        return replace(event, skip_reason="the commit shares no history with the default branch")
    changed = repository.text("diff", "-z", "--no-renames", "--name-only", fork_point, event.head)
    if all(_DOCS.fullmatch(path) for path in changed.split("\0") if path):
        return replace(event, skip_reason="only documentation changed")
    return replace(event, sets_status=True)
