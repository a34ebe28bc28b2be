"""The loop that repeats a command on the board, and the energy of its runs."""

import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchkit.analysis.power import PowerReading
from benchkit.benches import long_runs, segments
from benchkit.benches.command import repeats
from benchkit.benches.metrics import bench_metrics
from benchkit.benches.segments import Segment
from benchkit.boards.power.meters import PmicMeter
from benchkit.build.bundle import BuiltBench
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import LongRun, Reading
from benchkit.results.names import BenchName
from benchkit.results.readings import is_secondary, unit_of
from benchkit.run import long_pairs
from tests.benches.test_long_runs import NOTHING, lost, sample
from tests.support.tools import require

COMMAND = BuiltBench(BenchName("command", "x", "pass"), "w", 0, NOTHING, NOTHING, stopwatch=NOTHING)


def run_of(seconds):
    return sample(seconds, readings=(Reading("command.x.evaltime.pass", seconds, "s", "lower"),))


@pytest.mark.parametrize("shell", ["dash", "bash", "busybox sh"])
@pytest.mark.parametrize("change", ["echo used >a/b/input", "rm a/b/input", "touch a/new"])
def test_a_folder_is_filled_again_only_once_a_run_has_changed_it(tmp_path, shell, change):
    require(program := shell.split()[0], program)
    (files := tmp_path / "files").mkdir()
    (files / "data").write_text("fresh")
    (files / "watch").write_text('#!/bin/sh\nsh -c "$1"; kill -KILL $$')
    (files / "watch").chmod(0o755)
    # Each run changes the file from which the next filling copies. The second changes its folder.
    script = (
        f"echo $(cat a/b/input) $(ls a); printf note >&2; printf + >>'{files}/data';"
        f"[ $(cat '{files}/data') != fresh++ ] || {change}"
    )
    fill = [tmp_path, "scratch/command", "", "watch", "mkdir", "-p", "./a/b"]
    fill += ["copy", "data", "./a/b/input"]
    lists = [".", "./a", "./a/b", "./a/b/input", "--", *fill, "--", script]
    line = [*shell.split(), "-c", repeats._SCRIPT, "sh", "3", "END", *lists]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    assert done.stdout.split("\nEND 137\n") == ["fresh b", "fresh b", "fresh++ b", ""]
    assert done.stderr == "noteEND\n" * 3


@pytest.fixture
def deployment(monkeypatch):
    meter = PmicMeter(None)
    meter.idle_watts = 2.0
    monkeypatch.setattr(type(long_runs.kind_of(COMMAND)), "threads", lambda *_: 1)
    monkeypatch.setattr(type(long_runs.kind_of(COMMAND)), "cores", lambda *_: [0])
    return SimpleNamespace(
        board=SimpleNamespace(emulator=(), clock=SimpleNamespace(for_work=float)),
        meters=SimpleNamespace(for_bench=lambda **_: meter, is_asked_for=True, failure=None),
        monitor=None,
        probe=None,
    )


@pytest.mark.parametrize("gap_watts", [2, 4.5, 7])
@pytest.mark.parametrize("share", [0.1, 0.35, 0.9])
def test_the_gaps_between_runs_do_not_change_a_programs_energy(
    monkeypatch, deployment, share, gap_watts
):
    def watch(_kind, _deployment, bench, *_):
        watts = share * 6 + (1 - share) * gap_watts if bench == COMMAND else gap_watts
        readings = [PowerReading(step / 10, watts) for step in range(21)]
        return long_runs._Watched([Segment(run_of(0.003), (0, 2), 0, 2 * share)], readings, [])

    monkeypatch.setattr(long_runs, "_watch", watch)
    energy = long_runs.take_long_run(deployment, COMMAND, 1).long_run.energy["energy"]
    assert (energy.power.watts, energy.joules) == pytest.approx((6, 6 * 0.003))


@pytest.mark.parametrize(("seconds", "runs"), [(5, 2), (600, 1)])
def test_a_very_long_program_runs_once_for_its_energy(monkeypatch, deployment, seconds, runs):
    once = repeats.Repeats([run_of(seconds)], (0, seconds), 1)
    monkeypatch.setattr(segments, "run_repeatedly", lambda *_: once)
    kind = long_runs.kind_of(COMMAND)
    assert len(segments.run_segments(kind, deployment, COMMAND, 900, 2, 4, 0.5)) == runs


def test_an_energy_that_the_head_turns_off_is_lost(deployment):
    head = replace(COMMAND, facts={"energy": False})
    bench = long_pairs.PairedBench(COMMAND, head, None, None, None, [run_of(1)], [run_of(1)])
    side = Deployment(deployment.board, None, None, (), 0, 0, None, False, meters=deployment.meters)
    pairs = long_pairs.LongPairs("pairs", side, side, 1)
    assert not pairs.add_to(bench, None, None)
    assert lost(bench) == {"command.x.energy.pass"}


def test_the_boards_temperature_leaves_a_printed_one_its_name_and_its_verdict():
    own, boards = (f"command.x.{each}peak_temperature.pass" for each in ("", "sustained_"))
    printed = sample(1, readings=(Reading(own, 40, "", "lower"),))
    found = bench_metrics(COMMAND, [printed, replace(printed, long_run=LongRun(peak_celsius=70))])
    assert {name: each.value for name, each in found.items()} == {own: 40, boards: 70}
    assert [(is_secondary(e), unit_of(e)) for e in (own, boards)] == [(False, ""), (True, "°C")]
