"""Runs a user's program several times in a row, with no word from the host in between.

A request for each run would leave the board idle between short runs. The board would then draw less
power, and stay cooler, than the program makes it.
"""

import re
import time
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from benchkit.analysis.power import Span
from benchkit.benches.command.bench import NONE, Invocation
from benchkit.benches.command.sample import FILL, changeable_paths, launch_command
from benchkit.benches.kind import RunnerOptions
from benchkit.build.bundle import BuiltBench
from benchkit.common import cache
from benchkit.common.processes import FLOOD_BYTES, Completed
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import Sample
from benchkit.measure.stopwatch import Stopwatch
from benchkit.results.result import Problem

# Filling a folder takes as long as a short program does, so it is filled again only once a run has
# changed it. The script's arguments are:
#
#     COUNT MARKER CHANGEABLE_PATH... -- ARGUMENT_OF_FILL... -- ARGUMENT_OF_THE_STOPWATCH...
#
# A shell has no arrays, so each function gets all three lists, and finds its own.
_SCRIPT = f"""\
count=$1 marker=$2 home=$PWD
shift 2

fill_folder() {{
  while [ "$1" != -- ]; do shift; done; shift
  cd "$home"
  {FILL.format(unused="")}
}}

# With an old date, a change shows even if the shell compares only whole seconds.
backdate() {{
  for path in ../stamp "$@"; do
    [ "$path" = -- ] && return
    touch -t 200101010000 "$path" 2>/dev/null
  done
}}

is_still_backdated() {{
  for path in ../stamp "$@"; do
    [ "$path" = -- ] && return 0
    [ -e "$path" ] || return 1
    if [ "$path" -nt ../stamp ] || [ "$path" -ot ../stamp ]; then return 1; fi
  done
}}

# The stopwatch ends by killing itself. The shell's report of that is dropped.
run_once() {{
  while [ "$1" != -- ]; do shift; done; shift
  while [ "$1" != -- ]; do shift; done; shift
  (exec "$watch" "$@" 2>&3 3>&-)
}} 3>&2 2>/dev/null

fill_folder "$@"
backdate "$@"
while true; do
  run_once "$@"
  echo "$marker $?"
  echo "$marker" >&2
  count=$((count - 1))
  [ "$count" -gt 0 ] || exit 0
  is_still_backdated "$@" || fill_folder "$@"
done
"""


class Repeats(NamedTuple):
    """Samples that the board took in a row."""

    samples: Sequence[Sample]
    span: Span  # on the host's monotonic clock
    most: int  # how many can be asked for at once, without too much output


def run_repeatedly(
    deployment: Deployment, bench: BuiltBench, threads: int, timeout: int, count: int
) -> Repeats | Problem:
    """Return `count` samples, each of which had a clean folder and was checked, or a failure."""
    launch = launch_command(deployment, bench, threads, timeout, RunnerOptions())
    if isinstance(launch, Problem):
        return launch
    board, marker = deployment.board, f"benchkit-{uuid.uuid4().hex}"
    shell, option, _, name, *arguments = launch.command
    paths = changeable_paths(bench)
    loop = [shell, option, _SCRIPT, name, str(count), marker, *paths, "--", *arguments]
    # Another stopwatch runs the whole loop, so that a timeout or Ctrl-C ends every process.
    assert bench.stopwatch
    cores = deployment.probe.cores_for_process(None)
    around = Stopwatch(board, [board.locate(bench.stopwatch)], cores, timeout)
    done = board.run(around.command_line(loop, {}), timeout, secrets=launch.secrets)
    ended, whole, samples = time.monotonic(), around.read(done), []
    for run in _runs_in(whole.done, marker)[:count]:
        if isinstance(sample := launch.read(run), Problem):
            return sample
        samples.append(sample)
    seconds = whole.wall or sum(each.seconds for each in samples)
    printed = max(len(done.stdout), len(done.stderr)) / len(samples)
    return Repeats(samples, (ended - seconds, ended), max(int(FLOOD_BYTES / 8 / printed), 1))


def without_work(bench: BuiltBench) -> BuiltBench:
    """Return a bench that is started in the same way, but whose program ends at once."""
    nothing = Invocation(("/bin/sh", "-c", ":"), metrics=NONE)
    return replace(bench, program=cache.store([msgspec.json.encode(nothing)]), files={}, facts={})


def _runs_in(done: Completed, marker: str) -> list[Completed]:
    """Return the output of each run that ended, and then the rest, with the loop's own status."""
    *parts, rest = re.split(rf"{marker} ([0-9]+)\n", done.stdout)
    errors = [*done.stderr.split(f"{marker}\n"), *[""] * len(parts)]
    runs = map(Completed, map(int, parts[1::2]), parts[::2], errors)
    return [*runs, replace(done, stdout=rest, stderr=errors[len(parts) // 2])]
