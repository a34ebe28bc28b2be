"""GitLab, also a self-hosted one: its merge requests, and the settings that it gives a job."""

import re
import ssl
from collections.abc import Mapping
from typing import Any, ClassVar, Self
from urllib.parse import quote

from benchkit.ci.api_client import TOKEN, ApiClient, field
from benchkit.ci.job_files import setting
from benchkit.ci.pull_request import Head, PullRequest
from benchkit.common.errors import InputError
from benchkit.report.markup import without_quick_actions

_PROJECT = re.compile(r"\w[\w.-]*(/\w[\w.-]*)+", re.ASCII)  # a project may be in subgroups


class GitLab(ApiClient):
    name, url_variable = "GitLab", "CI_API_V4_URL"


class NoTokenError(InputError):
    """This job has no token for GitLab's API."""


def head_of_this_job() -> str:
    """Return the head of this job's merge request.

    A merged results pipeline runs on a merge commit, and only there is the first variable set.
    """
    return setting("CI_MERGE_REQUEST_SOURCE_BRANCH_SHA") or setting("CI_COMMIT_SHA")


def _tls() -> ssl.SSLContext | None:
    """Return settings that also trust the authority which GitLab's runner trusts, if it has one."""
    if not (path := setting("CI_SERVER_TLS_CA_FILE")):
        return None
    context = ssl.create_default_context()
    try:
        context.load_verify_locations(path)
    except OSError:
        raise InputError(
            f"CI_SERVER_TLS_CA_FILE: {path} is not a PEM file of certificates. Correct it."
        ) from None
    return context


def connect(token: str) -> GitLab:
    """Return a client for this job's server."""
    return GitLab(setting(GitLab.url_variable), token, tls=_tls())


class MergeRequest(PullRequest):
    sign, edit_method, author_keys = "!", "PUT", ("author", "username")
    own_job = "a merge request's pipeline"
    how_to_post_later = (
        "keep it as an artifact, and post it with `benchkit comment --from-artifact`"
    )
    remedies: ClassVar[Mapping[int, str]] = {
        401: "Check that GITLAB_TOKEN is an access token that has not expired, and no job token.",
        403: "Give GITLAB_TOKEN the scope `api` and the role Reporter, or unlock the discussion.",
        404: "Check the project, the merge request's number, and that the token may see them.",
    }

    @classmethod
    def open(cls, repository: str | None, number: int) -> Self:
        # A fork's pipeline runs in the fork, and the merge request belongs to the other project.
        name = repository or setting("CI_MERGE_REQUEST_PROJECT_PATH") or setting("CI_PROJECT_PATH")
        if not _PROJECT.fullmatch(name):
            raise InputError("give --repo GROUP/NAME, or set CI_PROJECT_PATH.")
        if not TOKEN.fullmatch(token := setting("GITLAB_TOKEN")):
            raise NoTokenError(
                "set GITLAB_TOKEN to an access token with the scope `api`. "
                "GitLab does not let a job's own token comment."
            )
        return cls(connect(token), name, number)

    @staticmethod
    def of_this_job() -> tuple[object, str | None]:
        number = setting("CI_MERGE_REQUEST_IID")
        return number, head_of_this_job() if number else None

    @staticmethod
    def why_left_for_later(error: Exception) -> str | None:
        if not (isinstance(error, NoTokenError) and setting("CI_MERGE_REQUEST_IID")):
            return None
        return (
            "this job has no GITLAB_TOKEN. A merge request's pipeline gets no protected variable, "
            "and a fork's gets none of the project's variables"
        )

    @staticmethod
    def measured_head() -> Head:
        number, sha = setting("BENCH_PR").lstrip("!#"), setting("BENCH_SHA").lower()
        if not (number and sha):
            raise InputError(
                "--from-artifact checks the merge request against what was measured. "
                "Set BENCH_PR to its number, and BENCH_SHA to the full hash of its head."
            )
        return Head(sha, number)

    def head(self) -> Head:
        return Head(field(self.read(), "sha"), str(self.number))

    def post(self, text: str, *, update: bool, author: str | None) -> tuple[str, str]:
        return super().post(without_quick_actions(text), update=update, author=author)

    @property
    def _path(self) -> str:
        return f"/projects/{quote(self.repository, safe='')}/merge_requests/{self.number}"

    @property
    def _comments_path(self) -> str:
        return f"{self._path}/notes"

    def _comment_path(self, comment: int) -> str:
        return f"{self._comments_path}/{comment}"

    def _url(self, comment: Any) -> str:
        server = self.client.url.rstrip("/").removesuffix("/api/v4")
        page = f"{server}/{self.repository}/-/merge_requests/{self.number}"
        return f"{page}#note_{field(comment, 'id')}"
