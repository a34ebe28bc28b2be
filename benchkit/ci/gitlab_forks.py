"""Keeps a fork's own pipeline from running in a project on GitLab.

By default GitLab lets a member run it there, and the fork then decides what its jobs do with the
project's CI machines and unprotected variables. Only a setting of the project prevents that, and
only a Maintainer can read it. So a pipeline that has a Maintainer's token turns the setting off,
and records that in a variable which every pipeline can read.
"""

from urllib.parse import quote

from benchkit.ci.api_client import TOKEN, RefusedError, field
from benchkit.ci.gitlab import GitLab, connect
from benchkit.ci.job_files import setting
from benchkit.common import console
from benchkit.common.errors import BenchkitError, InputError

FORK_SETTING = "ci_allow_fork_pipelines_to_run_in_parent_project"
SETTINGS_TOKEN = "GITLAB_SETTINGS_TOKEN"
# Its value is the project's id, so that a group's variable or a copied one does not count.
BLOCKED = "BENCHKIT_FORKS_BLOCKED"
_REMEDY = (
    f"Set the protected variable {SETTINGS_TOKEN} to an access token with the role Maintainer and "
    "the scope api, and run a pipeline on the default branch."
)


def block_fork_pipelines(*, has_boards: bool) -> None:
    """Turn the setting off if this job has the token for that.

    Raise an error if the project has a board or GITLAB_TOKEN, and the setting may still be on.
    """
    project, token = setting("CI_PROJECT_ID"), setting(SETTINGS_TOKEN)
    is_recorded = bool(project) and setting(BLOCKED) == project
    if not TOKEN.fullmatch(token):
        if not is_recorded and (has_boards or setting("GITLAB_TOKEN")):
            raise InputError(
                "benchkit uses no board and no GITLAB_TOKEN until it has kept forks' own pipelines "
                f"out of this project. {_REMEDY}"
            )
        return
    if setting("CI_COMMIT_REF_PROTECTED") != "true":
        raise InputError(
            f"a branch that is not protected can read {SETTINGS_TOKEN}. Replace the token, and "
            "protect the variable and the default branch."
        )
    client, path = connect(token), f"/projects/{quote(project, safe='')}"
    try:
        is_allowed = field(client.call("GET", path), FORK_SETTING)
    except BenchkitError as error:
        if not is_recorded:
            raise BenchkitError(f"cannot read {FORK_SETTING}: {error}. {_REMEDY}") from None
        console.warn(f"cannot check that {FORK_SETTING} is still false: {error}")
        return
    try:
        if is_allowed is not False:
            _turn_off(client, path)
        if not is_recorded:
            _record(client, f"{path}/variables", project)
    except RefusedError as error:
        raise BenchkitError(f"cannot block forks' own pipelines: {error}. {_REMEDY}") from None


def _turn_off(client: GitLab, path: str) -> None:
    if field(client.call("PUT", path, {FORK_SETTING: False}), FORK_SETTING) is not False:
        raise BenchkitError(f"GitLab did not set {FORK_SETTING} to false. {_REMEDY}")
    console.notice(f"set the project's {FORK_SETTING} to false.")


def _record(client: GitLab, path: str, project: str) -> None:
    variable = {"value": project, "protected": False}
    try:
        client.call("PUT", f"{path}/{BLOCKED}", variable)
    except RefusedError as error:
        if error.code != 404:
            raise
        client.call("POST", path, {"key": BLOCKED, **variable})
    console.notice(f"set the variable {BLOCKED}. You may now revoke and delete {SETTINGS_TOKEN}.")
