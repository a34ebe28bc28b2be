"""Runs the commands of docs/own-code.md, each part in a repository of its own."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.cli import SOURCE, Checkout
from tests.support.nvidia import write_program
from tests.support.running import require_x86_linux
from tests.support.tools import require

TEXT = (SOURCE / "docs/own-code.md").read_text()
PARTS = dict(re.findall(r"(?ms)^## (.*?)\n(.*?)(?=^## |\Z)", TEXT))
# The programs that a part needs, with their packages, and what it has to print.
EXPECTED = {
    "A numba kernel": ({"qemu-arm": "qemu-user"}, r"(?s)local: .*kernel\..*EMULATED.*kernel\."),
    "A C program": ({"qemu-aarch64": "qemu-user"}, r"command\.sum\.evaltime\.pass +regressed"),
    "A CMake project": ({"cmake": "cmake", "make": "make"}, r"command\.copy\.BM_copy_1M\.pass"),
    "A Cargo project": ({"cargo": "cargo"}, r"command\.app\.pass .* MB"),
    "Moving from tract": ({}, r"net\.mine\.evaltime\.pass +regressed +41\.0 ms +60\.0 ms"),
}


@pytest.mark.parametrize("title", PARTS)
def test_a_part_runs(tmp_path, title):
    require_x86_linux()
    programs, expected = EXPECTED[title]
    for each in programs.items():
        require(*each)
    (project := Checkout(tmp_path / "my project")).root.mkdir()
    project.git("init", "-q")
    project.git("config", "user.name", "test")
    project.git("config", "user.email", "test@example.invalid")
    project.commit()
    command = write_program(
        tmp_path / "bin", "benchkit", f'exec "{sys.executable}" -Pm benchkit "$@"'
    )
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```", PARTS[title]))
    done = subprocess.run(
        ["sh", "-ec", script],
        cwd=project.root,
        env={**os.environ, "PATH": f"{command.parent}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(expected, done.stdout), done.stdout
