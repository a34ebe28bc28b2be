"""A fake of GitLab's API for merge requests and their notes, on loopback."""

import re
from urllib.parse import parse_qs, urlsplit

from tests.support.loopback import Loopback, api_handler

PROJECT, BOT = "firm/boards/project", "project_1_bot_0123"
API = "/gitlab/api/v4"  # A self-hosted GitLab may be installed under a path.
_REQUEST = f"{API}/projects/firm%2Fboards%2Fproject/merge_requests/7"


class FakeGitLab(Loopback):
    """A server with one merge request, number 7 of the project with the id 1."""

    def __init__(self, tls=None):
        self.notes, self.refusals, self.lost_answers = [], [], 0
        self.commands = []  # the quick actions that were run
        self.request = {"iid": 7, "sha": "a" * 40, "target_branch": "main"}
        self.request |= {"source_project_id": 1, "target_project_id": 1}
        self.project = {"id": 1, "ci_allow_fork_pipelines_to_run_in_parent_project": False}
        self.variables = {}  # the project's CI/CD variables
        super().__init__(api_handler(self), tls)
        self.environment = {"CI_API_V4_URL": self.url + API, "CI_PROJECT_PATH": PROJECT}

    def add(self, body, username):
        self.notes.append({"id": len(self.notes) + 1, "author": {"username": username}})
        return self._write(self.notes[-1], body)

    def _write(self, note, body):
        # No code block is exempt here, as GitLab's versions differ on where one ends.
        self.commands += re.findall(r"(?m)^/\w+", body.replace("\r", ""))
        note["body"] = body.rstrip()
        return note

    def answer(self, method, url, body):
        """Return the status, headers and JSON for a request."""
        path, query = urlsplit(url).path, parse_qs(urlsplit(url).query)
        if self.refusals:
            return self.refusals.pop(0)
        if (method, path) == ("GET", f"{API}/user"):
            return 200, {}, {"id": 9, "username": BOT}
        if path == f"{API}/projects/1":
            self.project |= {key: each for key, each in (body or {}).items() if key in self.project}
            return 200, {}, self.project
        if path.startswith(f"{API}/projects/1/variables"):
            key = body["key"] if method == "POST" else path.rpartition("/")[2]
            if (key in self.variables) == (method == "POST"):
                return 400 if method == "POST" else 404, {}, {"message": "taken, or not found"}
            self.variables[key] = body["value"]
            return 200, {}, body
        if (method, path) == ("GET", _REQUEST):
            return 200, {}, self.request
        if method == "PUT" and (found := re.fullmatch(rf"{_REQUEST}/notes/(\d+)", path)):
            return 200, {}, self._write(self.notes[int(found[1]) - 1], body["body"])
        if path != f"{_REQUEST}/notes":
            return 404, {}, {"message": "404 Not found"}
        if method == "POST":
            added = self.add(body["body"], BOT)
            self.lost_answers -= 1
            return (502, {}, {}) if self.lost_answers >= 0 else (201, {}, added)
        size, page = int(query.get("per_page", [20])[0]), int(query.get("page", [1])[0])
        link = f'<{self.url}{path}?page={page + 1}&per_page={size}>; rel="next"'
        more = {"Link": link} if page * size < len(self.notes) else {}
        return 200, more, self.notes[::-1][(page - 1) * size : page * size]
