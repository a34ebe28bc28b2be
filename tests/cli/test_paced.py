"""Paced benches, from the manifest to the gate. Verdicts are on made-up latencies."""

import json
import random
import re
from dataclasses import replace
from unittest.mock import MagicMock

import pytest

from benchkit.analysis import gate
from benchkit.analysis.budgets import check_budget
from benchkit.analysis.thresholds import Floor
from benchkit.benches import paced, runner_kind
from benchkit.benches.metrics import bench_metrics
from benchkit.benches.paced import PERIOD_NS, for_bench, latencies_in
from benchkit.build.bundle import BuiltBench
from benchkit.common.cache import Blob
from benchkit.common.errors import InputError
from benchkit.config.project import Project
from benchkit.config.renames import Renames
from benchkit.measure.sample import NATIVE, Sample
from benchkit.report.comment import render_comment
from benchkit.results.names import BenchName
from benchkit.results.result import MetricBudget
from benchkit.run import paced_pairs
from benchkit.run.confirmation import Confirmation
from benchkit.run.pair import Pair, Samples
from benchkit.run.paired_bench import PairedBench
from benchkit.run.paired_metric import Bounds
from benchkit.run.pairs import TIME_LIMITS
from benchkit.runner.protocol import Transcript
from tests.analysis.test_tails import steady
from tests.history.test_gate import still_wrong
from tests.support.cli import TINY, run_task
from tests.support.history import compare, record_nights
from tests.support.manifests import command_entry, load_suite
from tests.support.nets import net_entry
from tests.support.results import make_result
from tests.support.streams import save_detector

NOTHING = Blob("0" * 64, 0)
PLAIN = BuiltBench(BenchName("matmul", "8x8x8", "f32"), "w", 0, NOTHING, NOTHING)
BENCH = replace(PLAIN, facts={PERIOD_NS: 20 * 10**6})
SLOW = replace(PLAIN, facts={PERIOD_NS: 2 * 10**9})
P50, P99, MISSED = map(BENCH.name.metric, ("p50", "p99", "missed"))
AOT = {"mode": "aot"}
STALLS = range(7, 400, 50)


def sample(latencies):
    return Sample((0.001,), 0.01, 0, None, "neon64", 0, paced=latencies)


def metrics(count=400, **how):
    return bench_metrics(BENCH, [sample(steady(count=count, **how))] * 3)


def read(tmp_path, text):
    (path := tmp_path / "suite.toml").write_text(text, "utf-8")
    return load_suite(Project(tmp_path), path, None)


@pytest.mark.parametrize("written", ["20 ms", "20ms", " 0.02 s ", "20000 µs", "20\u00a0ms"])
def test_a_period_is_read_for_every_variant(tmp_path, written):
    found = read(tmp_path, f'{TINY}threads = [2]\nperiod = "{written}"')
    assert [each.period_ns for each in found] == [20 * 10**6] * 2


@pytest.mark.parametrize(
    ("entry", "value", "message"),
    [
        (TINY, "20", "with its unit"),
        (TINY, '"20"', "with its unit"),
        (TINY, '"-1 ms"', "is not a period"),
        (TINY, '"2,5 ms"', "no comma"),
        (TINY, '"30 fps"', 'Write its period, "33.333 ms"'),
        (TINY, '"0 ms"', "out of range"),
        (TINY, '"61 s"', "out of range"),
        (command_entry(run="true"), '"20 ms"', "unknown key"),
    ],
)
def test_a_wrong_period_is_refused(tmp_path, entry, value, message):
    with pytest.raises(InputError, match=f"suite.toml: bench #1: period: .*{re.escape(message)}"):
        read(tmp_path, f"{entry}period = {value}")


@pytest.mark.parametrize(
    ("period", "steps", "evaluations"),
    [(1e-3, 1, 1000), (0.032, 1, 400), (0.032, 70, 420), (0.1, 1, 200), (2, 1, 200), (60, 1, 5)],
)
def test_a_sample_has_enough_evaluations_and_time_for_them(period, steps, evaluations):
    bench = replace(PLAIN, facts={PERIOD_NS: period * 1e9, "steps": steps})
    time_limits = for_bench(bench, NATIVE, 3)
    assert time_limits.paced_evaluations == evaluations
    assert time_limits.timeout_seconds > NATIVE.timeout_seconds + 2 * period * evaluations
    assert for_bench(PLAIN, NATIVE, 3) == NATIVE


def test_more_samples_of_a_long_period_take_no_longer_together():
    found = [for_bench(SLOW, NATIVE, each).paced_evaluations for each in (1, 3, 5, 100)]
    assert found == [200, 200, 120, 8]


@pytest.mark.parametrize(
    ("bench", "base", "is_repeated"), [(SLOW, None, True), (BENCH, "b", True), (SLOW, "b", False)]
)
def test_long_samples_are_not_repeated_if_pairs_follow(monkeypatch, bench, base, is_repeated):
    suite = MagicMock(**{"recorder.header.emulated": False})
    monkeypatch.setattr(Confirmation, "_looks_changed", lambda *_: True)
    Confirmation(suite, MagicMock(base=base)).retry(bench)
    assert suite.repeat.called == is_repeated


def test_a_period_too_long_for_the_timeout_fails_at_once_and_alone(checkout, monkeypatch):
    other = TINY.replace("13", "14")
    checkout.write("manifests/default.toml", f'{TINY}period = "2 s"\n{other}')
    checkout.commit()
    monkeypatch.chdir(checkout.root)
    assert run_task("bench", **AOT, samples=1, timeout=390, output="../out", no_record=True) != 0
    (path,) = (checkout.root.parent / "out").glob("*.json")
    found = json.loads(path.read_text())
    assert re.match(r"its paced samples need 6.*--timeout leaves", found["failed"][0]["reason"])
    assert (found["complete"], "matmul.14x17x19.evaltime.f32" in found["metrics"]) == (True, True)


def test_a_budget_on_p99_says_if_the_run_is_too_short_for_it():
    budget = MetricBudget(str(BENCH.name), P99, "<", 1, "s", "s")
    check = check_budget(make_result(metrics=metrics(count=10)), budget)
    assert (check.fails_gate, "needs 299 evaluations" in check.reason) == (True, True)


@pytest.mark.parametrize(
    ("core", "lines", "own"),
    [
        (0, ["9000 6000 2001 0 0", "9000 6000 2000 0 1"], [2001, 6000]),
        (0, ["9000 6000 0 0 0", "9000 6000 4000000 0 0"], [6000, 6000]),
        (0, ["9000 6000 0 0 -1", "9000 6000 0 0 0"], [6000, 6000]),
        (0, ["9000 6000 2001 0 -1", "9000 6000 7000 500 0"], [6000, 6500]),
        (-1, ["9000 6000 6001 500 0", "9000 6000 7000", "9000 6000 7000 x 0"], [6000]),
    ],
    ids=["exact", "ticks", "no CPU clock", "blocks not counted", "unpinned, and damaged lines"],
)
def test_cpu_times_are_used_only_where_the_system_gives_them_exactly(core, lines, own):
    output = Transcript((("core", str(core)), *(("paced", each) for each in lines)))
    assert [round(each * 1e9) for each in latencies_in(output, BENCH, 1).own] == own


def test_a_percentile_needs_enough_evaluations():
    found = [metrics(count).keys() & {P50, P99, MISSED} for count in (1, 99, 100)]
    assert found == [{MISSED}, {P50, MISSED}, {P50, P99, MISSED}]


def test_bench_and_ab_run_a_matmul_and_a_stream_at_their_periods(checkout):
    save_detector(checkout.root / "m.onnx")
    stream = "shapes = { input = [1, 24], state = [1, 40] }", 'state.state = "stateN"'
    lines = *stream, "inputs.sr = 8000", 'runtimes = ["onnxruntime"]', 'period = "2 ms"'
    checkout.write("manifests/nets.toml", net_entry("m.onnx", *lines))
    checkout.write("manifests/default.toml", f'{TINY}period = "2 ms"\n')
    checkout.commit()
    for flags, name in (((), "matmul.13x17x19.{}.f32"), (("--manifest", "nets"), None)):
        shown = checkout.bench(*flags).stdout
        found = checkout.runs()[-1]["metrics"]
        name = name or next(e for e in found if ".worst." in e).replace("worst", "{}")
        worst, missed = found[name.format("worst")], found[name.format("missed")]
        assert sum(worst["labels"]["histogram"]["counts"]) == worst["labels"]["evaluations"]
        assert (worst["labels"]["period"], missed["unit"]) == (0.002, "share")
        assert name.format("evaltime") in found
        assert re.search(rf"{name.replace('.{}', '')} +2.00 ms +\d", shown)
        assert re.search(r"s to .*s +\d+ #+", shown)
    checkout.invoke("ab", "--base", "main", "--deadline", 1, "--no-gate", "--output", "../out")
    found = json.loads((checkout.root.parent / "out/local.ab.json").read_text())["metrics"]
    assert found["matmul.13x17x19.missed.f32"]["labels"]["ab"]["pairs"] >= 1


def paired(base, head, base_bench=BENCH, head_bench=BENCH):
    bench = PairedBench(base_bench, head_bench, None, Renames())
    while bench.is_undecided:
        pair = Pair(Samples(sample(base), sample(head)), None, None, 1)
        bench.add(pair, lambda *_: Bounds.resolving(2), 0.02)
    return bench


def test_a_stall_fails_the_pairs_and_the_comment_shows_both_histograms(checkout):
    bench = paired(steady(), steady(stalls=[7]))
    labels, found = bench.labels(""), bench_metrics(BENCH, bench.head_samples)
    found = {n: replace(e, labels={**e.labels, "ab": labels[n]}) for n, e in found.items()}
    comparison = compare(checkout, make_result(task="ab", metrics=found))
    assert [each.name for each in gate.failures(comparison)] == [P99]
    comment = render_comment(comparison)
    assert f"| `{P99}` | 1.00 ms | 6.00 ms | **+500.0%** |" in comment
    assert re.search(rf"```text\n +base +head\n.* ms +{bench.pair_count} #+\n```", comment, re.S)


def test_pairs_find_stalls_that_no_process_has_in_its_first_calls(monkeypatch):
    monkeypatch.setattr(paced_pairs, "random", random.Random(0))
    found = paced_pairs.PacedPairs(BENCH, BENCH, P99)
    while found.is_undecided:
        first = round(found.time_limits_of_pair(TIME_LIMITS)[1].warm_up_seconds / 0.001)
        stalls = [each - first for each in range(300, 2000, 50)]
        found.add(steady(), steady(stalls=stalls), lambda *_: 0, 0.02)
    assert found.tails[P99].status == "regressed"


def test_the_default_deadline_has_time_for_several_passes_of_a_long_stream():
    stream = replace(BENCH, facts={**BENCH.facts, "steps": 1000})
    found = [paced_pairs.default_deadline(60, [each]) for each in (PLAIN, BENCH, stream)]
    assert found == [60, 180, 580]


def test_the_default_deadline_has_time_for_a_p99_of_every_bench():
    found = [paced_pairs.deadline_for(60, e) for e in ([(1, 1)], [(0.05, 1)] * 30, [(60, 1)])]
    assert found == [2900, 3900, 900]


@pytest.fixture
def stalling(checkout, monkeypatch):
    """Return a function that commits a bench. Its made-up latencies stall if it is asked to."""

    def latencies(output, bench, cores):
        if printed := latencies_in(output, bench, cores):
            stalls = range(7, 400, 10) if printed.period > 100e-6 else ()
            return steady(count=400 if len(printed) > 10 else 10, stalls=stalls)
        return None

    def commit(*, stalls):
        checkout.write("manifests/default.toml", f'{TINY}period = "{100 + stalls} us"\n')
        return checkout.commit()

    monkeypatch.setattr(runner_kind, "latencies_in", latencies)
    monkeypatch.setattr(paced_pairs, "LEAST_SECONDS", 0)
    monkeypatch.setattr(paced_pairs, "_WARM_UP_SECONDS", (0, 0))
    monkeypatch.chdir(checkout.root)
    return commit


def test_a_base_bundle_judges_a_p99_that_the_samples_are_too_short_for(
    checkout, stalling, monkeypatch, capsys
):
    monkeypatch.setattr(paced, "bench_seconds", lambda period, _: 10 * period)
    monkeypatch.setattr(PairedBench, "has_undecided_ratio", False)  # Its times are not made up.
    stalling(stalls=False)
    assert run_task("build", **AOT, output="../base") == 0
    checkout.git("switch", "-qc", "change")
    stalling(stalls=True)
    flags = {"compare": True, "base_bundle": "../base", "samples": 1, "no_record": True}
    assert run_task("bench", **AOT, **flags) == 3
    assert re.search(r"13x17x19.p99.f32 +regressed +1.00 ms +6.00 ms", capsys.readouterr().out)


def test_bisect_finds_the_commit_that_adds_a_stall(stalling, capsys):
    good, _, culprit, _ = (stalling(stalls=each) for each in (False, False, True, True))
    assert run_task("bisect", **AOT, metric="matmul.13x17x19.p99.f32", good=good) == 0
    said = capsys.readouterr().out
    assert f"The first slow commit is {culprit[:10]}" in said
    assert "1.00 ms to 6.00 ms: +500.0%" in said


def test_a_minimum_threshold_that_is_an_amount_applies_to_the_reading_itself():
    found, floor = paced_pairs.PacedPairs(BENCH, BENCH, P99), Floor(amount=0.002)
    while found.is_undecided:
        sides = steady(stalls=[7]), steady(stalls=[7], stall=0.01)
        found.add(*sides, lambda _, value: floor.at(value), 0.02)
    assert found.tails[P99].status == "regressed"


def test_removing_the_period_loses_its_readings_and_adding_one_loses_nothing():
    removed = paired(None, None, head_bench=PLAIN).problems()
    assert {each.name for each in removed if each.lost} == {P50, P99, MISSED}
    assert [each.lost for each in paired(None, None, base_bench=PLAIN).problems()] == [False] * 3


@pytest.mark.parametrize(
    ("today", "failing"),
    [
        (metrics(), []),
        (metrics(stalls=[7], stall=0.05), []),
        (metrics(late=range(0, 400, 10)), []),
        (metrics(stalls=STALLS), [P99]),
        (metrics(stalls=STALLS, stall=0.025), [MISSED, P99]),
        (metrics(count=90), [P99]),
    ],
)
def test_compare_and_diff_judge_the_tail(checkout, monkeypatch, capsys, today, failing):
    commit = checkout.git("rev-parse", "HEAD")
    record_nights(checkout, commit, metrics=metrics())
    comparison = compare(checkout, result := make_result(commit=commit, metrics=today))
    assert [each.name for each in gate.failures(comparison)] == failing
    assert not gate.noisy_rows(comparison)
    assert ("```text\n      " in render_comment(comparison)) == (P99 in failing and P99 in today)
    monkeypatch.chdir(checkout.root)
    checkout.write("a.json", make_result(metrics=metrics()).to_json())
    checkout.write("b.json", result.to_json())
    assert run_task("diff", a="a.json", b="b.json") == (3 if failing else 0)
    assert ("too few evaluations" in capsys.readouterr().out) == (P99 not in today)


@pytest.mark.parametrize(("how", "failing"), [({"late": STALLS}, []), ({"stalls": STALLS}, [P99])])
def test_nightly_keeps_failing_on_a_stall_but_not_on_late_wake_ups(checkout, how, failing):
    commit = checkout.git("rev-parse", "HEAD")
    record_nights(checkout, commit, days=range(10, 20), metrics=metrics())
    record_nights(checkout, commit, days=range(1, 10), metrics=metrics(**how))
    assert [name for _, name in still_wrong(checkout)] == failing


def test_an_own_share_of_zero_is_exactly_zero(checkout):
    def late(count):
        return bench_metrics(BENCH, [sample(steady(period=0.005, count=1200, late=range(count)))])

    commit = checkout.git("rev-parse", "HEAD")
    record_nights(checkout, commit, metrics=late(1))
    (board,) = compare(checkout, make_result(commit=commit, metrics=late(100))).boards
    (row,) = (each for each in board.rows if each.metric == MISSED)
    assert (row.status, row.before, row.after, row.threshold) == ("similar", 0, 0, None)
