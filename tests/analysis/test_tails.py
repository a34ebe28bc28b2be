"""The readings of paced benches and the verdicts on them, on seeded latencies."""

import random
from collections import Counter

import numpy as np
import pytest

from benchkit.analysis import tails
from benchkit.analysis.latencies import Evaluation, Latencies, smallest_fraction
from benchkit.analysis.paired_tails import PairedTail
from benchkit.config.thresholds import shipped_thresholds
from benchkit.results.latencies import Histogram, least_evaluations, percentile
from benchmarks import paced_tails
from benchmarks.paced_tails import BOARDS, NAMES, Simulation, values_of

LIMITS = shipped_thresholds()


def steady(period=0.02, seconds=0.001, count=50, stalls=(), stall=0.005, late=(), **usage):
    run_times = [seconds + stall * (n in stalls) for n in range(count)]
    found = [Evaluation(e + 0.008 * (n in late), e, **usage) for n, e in enumerate(run_times)]
    return Latencies.of(period, found)


def test_percentiles_and_histograms_agree_with_numpy():
    dice = random.Random(0)
    for _ in range(30):
        values = [dice.lognormvariate(-7, 2) for _ in range(dice.randrange(1, 700))]
        for fraction in (0.5, 0.99):
            assert percentile(values, fraction) == np.quantile(values, fraction, method="higher")
        bins = Histogram.from_label(Histogram.of(values).as_label()).bins()
        edges = [*(low for low, _, _ in bins), bins[-1][1]]
        assert [count for _, _, count in bins] == list(np.histogram(values, edges)[0])
    assert [least_evaluations(each) for each in ("p50", "p99", "worst")] == [5, 299, 1]


@pytest.mark.parametrize(
    "label",
    [
        None,
        {"per_doubling": 8, "first": 1, "counts": [0]},
        {"per_doubling": 0, "first": 1, "counts": [1]},
        {"per_doubling": 1, "first": 400, "counts": [1]},
        {"per_doubling": 8, "first": 1, "counts": [-1, 2]},
    ],
)
def test_a_malformed_histogram_is_left_out(label):
    assert Histogram.from_label(label) is None


def test_an_own_latency_has_the_wait_for_a_long_evaluation_but_not_a_late_wake_up():
    found = Latencies.of(10, list(map(Evaluation, [9, 26, 18, 10, 3], [2, 25, 2, 2, 2])))
    assert (found.own, found.wake_ups) == ((2, 25, 17, 9, 2), (7, 1, 1))


@pytest.mark.parametrize(
    ("usage", "cores", "own"),
    [
        pytest.param({}, 1, 6, id="no CPU time is known"),
        pytest.param({"cpu_time": 2}, 1, 2, id="another process took the core"),
        pytest.param({"cpu_time": 7}, 1, 6, id="the sleep took CPU time too"),
        pytest.param({"cpu_time": 2, "has_blocked": True}, 1, 6, id="it slept"),
        pytest.param({"cpu_time": 2, "other_cpu_time": 4}, 1, 6, id="its thread took the core"),
        pytest.param({"cpu_time": 6, "other_cpu_time": 2}, 1, 8, id="its thread delayed it"),
        pytest.param({"cpu_time": 6, "other_cpu_time": 14}, 1, 9, id="never above the latency"),
        pytest.param({"cpu_time": 6, "other_cpu_time": 20}, 2, 6, id="a thread spun elsewhere"),
        pytest.param({"cpu_time": 6, "other_cpu_time": 50}, 2, 9, id="too many threads spun"),
        pytest.param(
            {"cpu_time": 0, "other_cpu_time": 6, "has_blocked": True}, 1, 6, id="a thread worked"
        ),
    ],
)
def test_an_own_latency_leaves_out_only_what_the_board_has_caused(usage, cores, own):
    assert Latencies.of(20, [Evaluation(9, 6, **usage)], cores).own == (own,)


def test_an_own_latency_lies_between_zero_and_the_latency():
    dice = random.Random(0)
    for _ in range(50):
        found, before = [], 0.0
        for _ in range(40):
            late, run_time, *used = (dice.expovariate(1 / 4) for _ in range(4))
            before = (late if before <= 10 else before - 10) + run_time
            found.append(Evaluation(before, run_time, *used, dice.random() < 0.2))
        run = Latencies.of(10, found, dice.choice((1, 2)))
        assert all(0 < a <= b + 1e-9 for a, b in zip(run.own, run.latencies, strict=True))


def test_a_smaller_fraction_of_a_long_p99_counts():
    found = [smallest_fraction("p99", each) for each in (0, 0.02, 0.04, 1)]
    assert found == pytest.approx([0.1, 0.1, 0.05, 0.04])
    assert smallest_fraction("p50", 1) == 0.1


@pytest.mark.parametrize(
    ("board", "work", "known"),
    [
        ("shared", "2 ms in 20 ms", 0),
        ("noisy", "0.2 ms in 32 ms", 0),
        ("noisy", "2 ms in 20 ms", 1),
        ("quiet", "25 ms in 33 ms", 1),
        ("shared", "10 ms in 500 ms", 1),
    ],
)
def test_a_stall_is_caught_and_equal_builds_pass(board, work, known):
    row = paced_tails.score(board, work, trials=10, known=known)
    assert min(int(row["ab: caught"]), int(row["history: caught"])) >= 9
    assert (row["ab: false"], row["history: false"], row["lasting: false"]) == ("0", "0", "0")


def paired(base, head, pairs=20):
    found = {reading: PairedTail(name, 0.005) for reading, name in NAMES.items()}
    for each in found.values():
        for _ in range(pairs):
            each.add(base, head)
    return {reading: each.status for reading, each in found.items()}


@pytest.mark.parametrize(
    ("worse", "changed"),
    [
        (steady(stalls=[7]), {"p99"}),
        (steady(stalls=[7], stall=0.03), {"p99", "missed"}),
        (steady(seconds=0.0013), {"p50", "p99"}),
        (steady(late=[7]), {"p99"}),  # The code's own threads keep it from waking up.
        (steady(seconds=0.00105), set()),
        (steady(count=160), set()),
    ],
)
def test_pairs_name_the_readings_that_changed_in_either_direction(worse, changed):
    for sides, status in (((steady(), worse), "regressed"), ((worse, steady()), "improved")):
        assert paired(*sides) == {e: status if e in changed else "similar" for e in NAMES}


def test_one_burst_of_stalls_decides_nothing():
    tail = PairedTail(NAMES["p99"], 0.005)
    for number in range(12):
        tail.add(steady(), steady(stalls=range(40) if number == 3 else ()))
    assert (tail.status, tail.verdict("").threshold) == (None, None)


def test_a_stall_that_the_deadline_leaves_undecided_still_fails():
    tail = PairedTail(NAMES["p99"], 0.005)
    for _ in range(8):
        tail.add(steady(), steady(stalls=[7]))
    verdict = tail.verdict("undecided")
    assert verdict.status == "unjudged"
    assert paced_tails.fails(NAMES["p99"], verdict.value, verdict)


@pytest.mark.parametrize(
    ("evaluations", "pairs", "benches"),
    [(900, 3, 1), (50, 25, 100)],
    ids=["long stream", "large suite"],
)
def test_a_stall_fails_although_the_pairs_are_too_few_for_the_bets(evaluations, pairs, benches):
    simulation, failures = Simulation(BOARDS["shared"], 0.02, 0.002, seed=0), Counter()
    for share in [0.02, 0] * 10:
        tail = PairedTail(NAMES["p99"], 0.02 / 3 / benches)
        for _ in range(pairs):
            tail.add(*(simulation.process(evaluations * 0.02, each) for each in (0, share)))
        verdict = tail.verdict("undecided")
        failures[share] += paced_tails.fails(NAMES["p99"], verdict.value, verdict)
    assert failures[0.02] >= 9
    assert failures[0] == 0


def against_quiet_days(run, reading):
    name = NAMES[reading]
    days = [values_of([steady(count=1200)])[name]] * 12
    return tails.judge(name, days, values_of([run])[name], LIMITS)


def test_late_wake_ups_on_one_day_are_no_regression_and_are_explained():
    verdict = against_quiet_days(steady(count=1200, late=range(0, 1200, 10)), "p99")
    assert (verdict.status, verdict.value) == ("similar", pytest.approx(0.001))
    assert verdict.note.endswith("they are 1.00 ms and 9.00 ms")


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ({"stalls": range(0, 1200, 50), "cpu_time": 0.001}, "similar"),
        ({"stalls": range(0, 1200, 50), "cpu_time": 0.001, "has_blocked": True}, "regressed"),
        ({"late": range(0, 1200, 50), "cpu_time": 0.001, "other_cpu_time": 0.01}, "regressed"),
    ],
    ids=["another process interrupts", "it waits", "its own thread delays its wake-ups"],
)
def test_the_history_tells_the_boards_delays_from_the_codes(how, status):
    assert against_quiet_days(steady(count=1200, **how), "p99").status == status


@pytest.mark.parametrize(("every", "status"), [(600, "similar"), (50, "regressed")])
def test_missed_may_rise_a_little_from_zero(every, status):
    run = steady(count=1200, stalls=range(0, 1200, every), stall=0.025)
    assert against_quiet_days(run, "missed").status == status


def test_a_stall_lasts_after_the_baseline_has_followed_it():
    simulation, name = Simulation(BOARDS["shared"], 0.02, 0.002, seed=1), NAMES["p99"]
    days = [values_of(simulation.run(share))[name] for share in [0] * 10 + [0.02] * 9]
    assert tails.judge(name, days[:-1], days[-1], LIMITS).status == "similar"
    verdict, last_good = tails.lasting_rise(name, days, LIMITS)
    assert (verdict.status, last_good) == ("regressed", 9)
    assert tails.lasting_rise(name, days[:11], LIMITS) is None
