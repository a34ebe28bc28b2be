import os
import shutil
import time
from pathlib import Path

import pytest


def require(program, package):
    """The program's path. Without it the test skips, or fails where CI has installed it."""
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin", "/sbin"])
    if found := shutil.which(program, path=path) or shutil.which(f"{program}-static", path=path):
        return found
    return lack(f"{program} (in the package {package})")


def lack(what):
    """Skip the test for want of something, or fail it in CI, which provides everything."""
    stop = pytest.fail if os.environ.get("BENCHKIT_TESTS_REQUIRE_TOOLS") else pytest.skip
    stop(f"needs {what}")


def wait_until(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return found


def processes_with(text):
    """The ids of the processes whose command line holds `text`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if text.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found
