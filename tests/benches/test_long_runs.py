"""What made-up segments and readings say of energy and of a sustained run, and its gate."""

import random
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchkit.analysis.gate import exit_status
from benchkit.analysis.power import PowerReading
from benchkit.analysis.thresholds import Floor, Thresholds
from benchkit.benches.energy import energy_of
from benchkit.benches.manifest import read_suite
from benchkit.benches.metrics import bench_metrics
from benchkit.benches.segments import Segment
from benchkit.benches.sustained import Heat, sustained_speeds
from benchkit.boards.power.meters import PmicMeter
from benchkit.boards.sensors import Conditions
from benchkit.build.bundle import BuiltBench
from benchkit.common.cache import Blob
from benchkit.common.errors import InputError, Status
from benchkit.config.project import Project
from benchkit.config.renames import Renames
from benchkit.history.rows import paired_board
from benchkit.measure.deployment import Deployment
from benchkit.measure.sample import NATIVE, Energy, LongRun, Sample, SkippedSample
from benchkit.report.comment import render_comment
from benchkit.report.summary import headline
from benchkit.results.long_runs import Power, Sustained, Trace
from benchkit.results.names import BenchName
from benchkit.results.readings import better_of, is_secondary, unit_of
from benchkit.results.result import Problem
from benchkit.run import long_pairs, suite
from benchkit.run.experiment import Experiment
from benchkit.run.paired_bench import PairedBench
from benchkit.run.paired_metric import Bounds
from benchkit.run.recorder import Recorder
from benchkit.runner.protocol import Transcript
from tests.support.cli import TINY
from tests.support.history import compare, nightly, record_nights
from tests.support.results import make_result

NOTHING = Blob("0" * 64, 0)
NET = BuiltBench(BenchName("net", "n", "pass"), "w", 0, NOTHING, NOTHING, facts={"duration": 600})
PLAIN = replace(NET, facts={})
ENERGY, END = "net.n.energy.pass", "net.n.evaltime_at_end.pass"
TIME, MEAN = "net.n.evaltime.pass", "net.n.evaltime_on_average.pass"


def sample(seconds, *lines, **fields):
    return Sample((seconds,), 0, 0, None, "k", 0, transcript=Transcript(lines), **fields)


def long_run(end=0.01, watts=5.0, sensor="s", throttled_at=None, mean=0.01, swing=0.0):
    trace = Trace([*range(30)], [end * (1 + swing * (at % 3 - 1)) for at in range(30)])
    course = Sustained(600, 0.01, end, throttled_at, trace, "thermal throttling", mean)
    energy = Energy(watts * 0.01, Power(sensor, watts, 2.0, "evaluation"))
    return sample(9.0, long_run=LongRun({"energy": energy}, {"evaltime": course}, 70.0))


def metrics(**changes):
    return bench_metrics(NET, [sample(0.01), long_run(**changes)])


@pytest.mark.parametrize("cause", ["thermal throttling", None])
def test_the_trace_shows_when_a_board_slowed_down(cause):
    def heat(time):
        is_hot = time > 1212
        conditions = Conditions(hz=15 * 10**8 if is_hot else 24 * 10**8, celsius=time / 20)
        return Heat(time, conditions, cause if is_hot else None)

    segments = [
        Segment(sample(0.016 if at > 1210 else 0.01), (at, at + 5), 0)
        for at in range(1000, 1600, 5)
    ]
    readings = [heat(time + 0.5) for time in range(990, 1610)]
    (course,) = sustained_speeds(NET, segments, readings, [], keeps_core_busy=True).values()
    assert (course.start, course.end, course.throttled_at) == (0.01, 0.016, 212.5)
    assert course.throttled_by == (cause or "a lower frequency")
    assert course.mean == pytest.approx(600 / (215 / 0.01 + 385 / 0.016))
    trace = course.trace
    assert list(trace.seconds) == list(range(5, 605, 5))
    assert (trace.hz[0], trace.hz[-1], trace.celsius[-1], trace.watts) == (24e8, 15e8, 79.975, ())
    paced = sustained_speeds(NET, segments, readings, [], keeps_core_busy=False)
    assert paced["evaltime"].throttled_at == (212.5 if cause else None)


@pytest.mark.parametrize("refill", [0, 4])
def test_a_prompt_and_a_generation_each_get_their_own_power(refill):
    """The prompt takes 3 s at 10 W, and the generation 8 s at 6 W. A driver may refill between."""
    laps = {"tg4": [1, 5], "pp60": [0, 1]}
    bench = replace(NET, name=BenchName("llm", "m", "cpu"), facts={"laps": laps})
    lines = [("lap_ns", f"{each}000000000") for each in (3, 2, 2, 2, 2)]
    lines += [("reading_ns", f"{each}000000000") for each in (0, 3, 7, 15) if refill]
    segment = Segment(sample(11, *lines), (100, 111 + refill), 100)
    readings = [
        PowerReading(time, 10 if time < 103 else 30 if time < 103 + refill else 6)
        for time in (100.05 + step / 10 for step in range(110 + 10 * refill))
    ]
    found = energy_of(bench, [segment], PmicMeter(None), readings)
    assert {name: each.joules for name, each in found.items()} == pytest.approx(
        {"energy_pp60": 10 * 3 / 60, "energy": 6 * 2}
    )


def test_a_long_run_changes_no_ordinary_metric_and_its_names_give_its_units():
    plain, found = bench_metrics(NET, [sample(0.01)]), metrics(end=0.02)
    assert {name: found[name] for name in plain} == plain
    assert {name: each.value for name, each in found.items() if name not in plain} == {
        "net.n.evaltime_at_start.pass": 0.01,
        END: 0.02,
        MEAN: 0.01,
        ENERGY: 0.05,
        "net.n.peak_temperature.pass": 70,
    }
    assert all(unit_of(name) == each.unit for name, each in found.items())
    assert (better_of("llm.m.tg8_d4_at_end.cpu"), unit_of("llm.m.energy_pp8.cpu")) == (
        "higher",
        "J",
    )
    assert not is_secondary("command.c.latency_at_start.pass")


def test_a_hot_loops_energy_is_its_power_times_its_ordinary_time():
    found = bench_metrics(PLAIN, [*map(sample, (0.02, 0.03, 0.05)), long_run(watts=4)])[ENERGY]
    assert (found.value, *found.samples) == pytest.approx((0.12, 0.08, 0.12, 0.2))


def metered(watts):
    """Return a long run of 2 s, in which the sensor has shown `watts()` at each of 20 readings."""
    readings = [PowerReading(0.25 + step / 10, watts()) for step in range(20)]
    energy = energy_of(PLAIN, [Segment(sample(0.01), (0, 2.2), 0)], PmicMeter(None), readings)
    return sample(0.01, long_run=LongRun(energy))


@pytest.mark.parametrize(("swing", "runs"), [(0.01, 1), (0.3, 3)])
def test_a_long_run_is_repeated_only_for_a_noisy_power_and_keeps_labels(monkeypatch, swing, runs):
    dice = random.Random(0)
    monkeypatch.setattr(suite, "take_monitored_sample", lambda *_: sample(0.01))
    monkeypatch.setattr(suite, "take_long_run", lambda *_: metered(lambda: dice.gauss(3, swing)))
    monkeypatch.setattr(suite, "meter_for", lambda *_: True)
    monkeypatch.setattr(suite, "suite_metrics", lambda *_: {})
    bundle = SimpleNamespace(benches=[PLAIN], failed=(), skipped=())
    deployment = SimpleNamespace(bundle=bundle, board=SimpleNamespace(emulator=()), meters=None)
    recorder = Recorder(make_result(), deployment, SimpleNamespace(save=id), Experiment())
    list((run := suite.SuiteExperiment(recorder, NATIVE, 3)).run())
    run.label(PLAIN, "repeats", {TIME: 1})
    run.take_long_runs([PLAIN])
    assert len(run.long_runs(PLAIN)) == runs
    assert recorder.result.metrics[TIME].labels["repeats"] == 1


def test_an_energy_has_the_thresholds_of_its_time_but_no_amount():
    def limits(*floors, **more):
        return Thresholds(1, Floor(0.04), floors, **more)

    assert limits(("n.evaltime", Floor(0.2))).floor(ENERGY) == Floor(0.2)
    assert limits(("evaltime", Floor(0.2)), ("energy", Floor(0.1))).floor(ENERGY) == Floor(0.1)
    assert limits(("net.n", Floor(amount=1.0))).floor(ENERGY) == Floor(0.04)
    assert limits(ignore=(TIME,)).ignores(ENERGY)
    assert not limits(ignore=(ENERGY,)).ignores(TIME)


def test_history_judges_energy_and_the_end_but_not_the_start(checkout):
    base = checkout.git("rev-parse", "HEAD")
    record_nights(checkout, base, metrics=metrics())

    def judged(found):
        return compare(checkout, nightly(0, 0, base, metrics=found))

    start = "net.n.evaltime_at_start.pass"
    same = judged(metrics() | {start: replace(metrics()[start], value=1.0)})
    assert headline(same) == (
        "good",
        "No speed regression or rise in energy in 4 series on 1 board",
    )
    assert start not in render_comment(same)

    worse = judged(metrics(end=0.013, watts=6, throttled_at=212))
    assert exit_status(worse) == Status.GATE_FAILED
    text = render_comment(worse).replace("\\", "")
    assert "1 speed regression on 1 board, worst +30.0%; 1 rise in energy on 1 board" in text
    assert "throttling began after 3 min 32 s of 10 min (thermal throttling)" in text
    assert "6.00 W, and 2.00 W when idle, by s" in text.partition("More energy")[2]

    assert exit_status(judged(metrics(mean=0.012))) == Status.GATE_FAILED  # It throttles sooner.
    assert exit_status(judged(metrics(watts=9, sensor="another"))) == Status.OK
    (board,) = judged(bench_metrics(NET, [sample(0.01)])).boards
    lost = {each.name: each.reason for each in board.lost}
    assert lost.keys() == {ENERGY, END, MEAN}
    assert ("no power sensor" in lost[ENERGY], "`duration`" in lost[END]) == (True, True)


def test_malformed_labels_from_a_fork_are_left_out(checkout):
    found = metrics(throttled_at=1)
    label = found[END].labels["sustained"] | {"throttled_at": 10**400}
    found[END] = replace(found[END], labels={"sustained": label, "sensor": [], "watts": "x"})
    assert paired_board(make_result(metrics=found)).notes == []


def paired(monkeypatch, take, head=NET, only_metric=None):
    """Return a bench after its long pairs. `take` gives a run of "base" or of "head"."""
    order = []

    def take_side(side, *_):
        order.append(side.word)
        return take(side.word, len(order))

    monkeypatch.setattr(long_pairs._Side, "sample", take_side)
    monkeypatch.setattr(long_pairs, "meter_for", lambda *_: True)
    monkeypatch.setattr(long_pairs, "is_sustained", lambda _, bench: bool(bench.facts))
    bench = PairedBench(NET, head, None, Renames(), only_metric, [sample(0.01)], [sample(0.01)])
    deployment = Deployment(None, None, None, (), 0, 0, None, False)
    pairs = long_pairs.LongPairs("pairs", deployment, deployment, 1)
    pairs.add_to(bench, Experiment(), lambda *_: Bounds.resolving(3))
    return bench, order


def test_pairs_find_a_slower_end_and_pass_equal_builds(monkeypatch):
    for seed in range(50):
        for factor, status in ((1, "similar"), (1.15, "regressed"), (0.85, "improved")):

            def take(side, _, noise=random.Random(seed), factor=factor):  # noqa: B008
                size = noise.lognormvariate(0, 0.01) * (factor if side == "head" else 1)
                return long_run(end=0.01 * size, watts=5 * size)

            bench, order = paired(monkeypatch, take)
            assert {bench.labels("")[each]["status"] for each in (END, ENERGY)} == {status}
            assert len(order) == (2 if factor == 1 else 6)


def test_a_board_that_is_slower_in_the_second_run_of_a_pair_feigns_no_change(monkeypatch):
    bench, order = paired(monkeypatch, lambda _, count: long_run(end=0.01 if count % 2 else 0.012))
    assert order == ["base", "head", "head", "base"]
    assert bench.labels("")[END]["status"] == "similar"


def test_pairs_pass_equal_builds_whose_sensor_catches_the_work_only_now_and_then(monkeypatch):
    """A paced bench works at 4 W for a third of the time, and sleeps at 2 W."""
    dice = random.Random(0)

    def status(factor):
        def take(side, _):
            return metered(lambda: dice.choice((2, 2, 4)) * (factor if side == "head" else 1))

        return paired(monkeypatch, take, PLAIN)[0].labels("")[ENERGY]["status"]

    assert sum(status(1) != "similar" for _ in range(200)) <= 4
    assert sum(status(1.25) == "regressed" for _ in range(50)) >= 45


def test_a_disturbed_base_does_not_hide_a_slower_head(monkeypatch):
    def take(side, count):
        run = long_run(end=0.012 if side == "head" or count == 1 else 0.01)
        return replace(run, disturbance="load (2 other tasks)" if count == 1 else None)

    bench, order = paired(monkeypatch, take)
    label = bench.labels("")[END]
    assert (len(order), label["status"], label["head"]) == (6, "unjudged", pytest.approx(0.012))


def statuses(bench):
    return {
        name: each["status"] for name, each in bench.labels("").items() if name in bench.metrics
    }


def test_pairs_find_a_head_that_throttles_sooner_and_ends_at_the_same_speed(monkeypatch):
    means = {"base": 0.011, "head": 0.015}
    bench, _ = paired(monkeypatch, lambda side, _: long_run(end=0.016, mean=means[side]))
    assert statuses(bench) == {END: "similar", MEAN: "regressed", ENERGY: "similar"}


def test_a_head_that_throttles_in_waves_does_not_raise_its_own_threshold(monkeypatch):
    runs = {"base": long_run(), "head": long_run(end=0.012, swing=0.3)}
    assert statuses(paired(monkeypatch, lambda side, _: runs[side])[0])[END] == "regressed"


def test_bisect_takes_more_pairs_after_one_that_disagrees(monkeypatch):
    def take(side, count):
        return long_run(end=0.012 if side == "head" or count == 5 else 0.01)

    assert statuses(paired(monkeypatch, take)[0])[END] == "unjudged"
    bench, order = paired(monkeypatch, take, only_metric=END)
    assert (statuses(bench), len(order)) == ({END: "regressed"}, 12)


@pytest.mark.parametrize("failing", [1, 2])
def test_a_sensor_that_fails_during_one_run_neither_fails_nor_hides_a_rise(monkeypatch, failing):
    def take(side, count, head_watts=5):
        run = long_run(watts=head_watts if side == "head" else 5)
        return replace(run, long_run=replace(run.long_run, energy={})) if count == failing else run

    bench, _ = paired(monkeypatch, take)
    assert (statuses(bench)[ENERGY], bench.problems()) == ("similar", [])
    label = paired(monkeypatch, lambda *each: take(*each, 7))[0].labels("")[ENERGY]
    assert label["head"] / label["base"] - 1 == pytest.approx(0.4)
    assert label["threshold"] == 0.05


def test_the_head_still_has_its_long_run_if_that_of_the_base_fails(monkeypatch):
    failure = Problem("net.n.pass", "wrong output")
    assert paired(monkeypatch, lambda *_: failure)[0].head_failure == failure
    bench, _ = paired(monkeypatch, lambda side, _: failure if side == "base" else long_run())
    assert {e.name: e.lost for e in bench.problems()} == dict.fromkeys((END, MEAN, ENERGY), False)


def lost(bench):
    return {each.name for each in bench.problems() if each.lost}


def test_a_duration_that_the_head_removes_is_lost(monkeypatch):
    bench, _ = paired(monkeypatch, lambda *_: metered(lambda: 3), head=PLAIN)
    assert lost(bench) == {END, MEAN}


def test_a_speed_at_the_end_is_lost_if_the_head_adds_a_period(monkeypatch):
    head = replace(NET, facts={**NET.facts, "period_ns": 10**7})
    assert END in lost(paired(monkeypatch, lambda *_: metered(lambda: 3), head=head)[0])


def test_a_long_run_that_only_the_head_skips_is_lost(monkeypatch):
    skipped = SkippedSample("net.n.pass", "no memory")
    bench, _ = paired(monkeypatch, lambda side, _: skipped if side == "head" else long_run())
    assert lost(bench) == {END, MEAN, ENERGY}


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ('duration = "10 min"', 600),
        ('duration = " 1.5H"', 5400),
        ('duration = "30 seconds"\nperiod = "1 ms"', 30),
        ("duration = 600", "600 is not a duration. Write a time in quotes"),
        ('duration = "10 m"', "is not a duration"),
        ('duration = "10 ms"', "is not a duration"),
        ('duration = "1,5 h"', "no comma"),
        ('duration = "0 s"', "out of range"),
        ('duration = "25 h"', "out of range"),
        ('duration = "1 h"\nperiod = "1 ms"', 'Use at most "200 s"'),
    ],
)
def test_a_duration_is_read_or_refused(checkout, lines, expected):
    path = checkout.write("m.toml", TINY + lines)
    if isinstance(expected, str):
        with pytest.raises(InputError, match=f"m.toml: bench #1: duration: .*{expected}"):
            read_suite(Project(checkout.root), path, None)
    else:
        assert read_suite(Project(checkout.root), path, None).benches[0].duration == expected
