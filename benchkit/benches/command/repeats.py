"""Runs a user's program several times in a row, with no word from the host in between.

A request for each run would leave the board idle between short runs. The board would then draw less
power, and stay cooler, than the program makes it.
"""

import re
import time
import uuid
from dataclasses import replace

from benchkit.benches.command.sample import FILL, changeable_paths
from benchkit.benches.kind import Launch, Repeats
from benchkit.boards.board import Board
from benchkit.build.bundle import BuiltBench
from benchkit.common.processes import FLOOD_BYTES, Completed
from benchkit.measure.stopwatch import LAST_LINE, Stopwatch
from benchkit.results.result import Problem

# This script's arguments are a count, a marker, the paths that the program may change, `--`, and
# the arguments of one sample's script. It ends both outputs of each run with the marker. Filling a
# folder takes as long as a short program does, so that is done again only once a run has changed
# it. The paths get an old date, because a shell may compare only whole seconds. The shell's own
# stderr is dropped, because it reports that each stopwatch has killed its own process group.
_SCRIPT = f"""\
count=$1 marker=$2 home=$PWD; shift 2; exec 3>&2 2>/dev/null
trap 'echo "$marker $?"' EXIT
fill() {{
  while [ "$1" != -- ]; do shift; done; shift; cd "$home"
  {FILL.format(unused="")}
}}
run() {{
  for _ in 1 2; do while [ "$1" != -- ]; do shift; done; shift; done
  (exec "$watch" "$@" 2>&3 3>&-)
}}
date_back() {{
  for path in ../stamp "$@"; do
    [ "$path" != -- ] || return 0
    touch -t 200101010000 "$path" || return
  done
}}
is_unchanged() {{
  for path; do
    [ "$path" != -- ] || return 0
    [ -e "$path" ] && [ ! "$path" -nt ../stamp ] && [ ! "$path" -ot ../stamp ] || return
  done
}}
fill "$@" 2>&3; keeps=; [ "$count" -gt 1 ] && date_back "$@" && keeps=1
while :; do
  run "$@"; echo "$marker $?"; echo "$marker" >&3
  [ $((count -= 1)) -gt 0 ] || exit
  [ "$keeps" ] && is_unchanged "$@" || {{ keeps=; fill "$@" 2>&3; }}
done
"""


def run_repeatedly(
    board: Board, bench: BuiltBench, launch: Launch, count: int, around: Stopwatch
) -> Repeats | Problem:
    """Return `count` samples, each of which had a clean folder and was checked, or a failure.

    The stopwatch `around` runs the whole loop, so that a timeout or Ctrl-C ends every process.
    """
    marker = f"benchkit-{uuid.uuid4().hex}"
    shell, option, _, name, *arguments = launch.command
    paths = changeable_paths(bench)
    loop = [shell, option, _SCRIPT, name, str(count), marker, *paths, "--", *arguments]
    done = board.run(around.command_line(loop, {}), around.timeout, secrets=launch.secrets)
    ended, samples = time.monotonic(), []
    for run in _runs_in(done, marker)[:count]:
        if isinstance(sample := launch.read(run), Problem):
            return sample
        samples.append(sample)
    seconds = around.read(done).wall or sum(each.seconds for each in samples)
    printed = max(len(done.stdout), len(done.stderr)) / len(samples)
    return Repeats(samples, (ended - seconds, ended), max(int(FLOOD_BYTES / 8 / printed), 1))


def _runs_in(done: Completed, marker: str) -> list[Completed]:
    """Return the output of each run that ended, and then the rest, with the loop's own status."""
    *parts, rest = re.split(rf"{marker} ([0-9]+)\n", done.stdout)
    errors = [*done.stderr.split(f"{marker}\n"), *[""] * len(parts)]
    runs = map(Completed, map(int, parts[1::2]), parts[::2], errors)
    # If the loop was killed, its own stopwatch's line must not pass for that of a run.
    rest = rest.partition(LAST_LINE)[0]
    return [*runs, replace(done, stdout=rest, stderr=errors[len(parts) // 2])]
