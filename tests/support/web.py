"""A model hub on loopback, and catalog entries for its files."""

import hashlib
import re

from tests.support.loopback import Loopback, QuietHandler

REVISION = "ab" * 20


def digest(content):
    return hashlib.sha256(content).hexdigest()


class Hub(Loopback):
    """Serves `files` by the end of their path, with ranges. `asked` lists (path, headers)."""

    def __init__(self):
        self.files, self.asked = {}, []
        self.cuts = []  # each response in turn ends after so many bytes
        self.answers = []  # each request in turn gets this (status, headers) instead of a file
        self.token = None  # if set, a request without it is refused
        self.takes_ranges = True
        super().__init__(_handler(self))

    @property
    def ranges(self):
        return [headers.get("Range") for _, headers in self.asked]

    def entry(self, name, files, *lines, source=None):
        """Starts serving these files, and gives their catalog entry."""
        self.files |= {f"/{name}/resolve/{REVISION}/{path}": data for path, data in files.items()}
        head = f'[[model]]\nid = "{name}"\nlicence = "MIT"\nrevision = "{REVISION}"'
        listed = (
            f'[[model.file]]\npath = "{path}"\nsize = {len(data)}\nsha256 = "{digest(data)}"'
            for path, data in files.items()
        )
        return "\n".join([head, f'source = "{source or self.url}/{name}"', *lines, *listed, ""])


def _handler(hub):
    class Handler(QuietHandler):
        def do_GET(self):
            hub.asked.append((self.path, self.headers))
            if hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
                self.send_error(401)
                return
            if hub.answers:
                status, headers = hub.answers.pop(0)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                return
            path = self.path.partition("?")[0]
            data = next((data for end, data in hub.files.items() if path.endswith(end)), None)
            if data is None:
                self.send_error(404)
                return
            tag, start = f'"{digest(data)}"', 0
            wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
            if wanted and hub.takes_ranges and self.headers.get("If-Range", tag) == tag:
                start = int(wanted[1])
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
            self.send_header("ETag", tag)
            self.send_header("Content-Length", str(len(data) - start))
            self.end_headers()
            self.wfile.write(data[start:][: hub.cuts.pop(0) if hub.cuts else None])

    return Handler
