"""The verdicts on values whose runs show their own noise. All figures are made up."""

import json
import math
import random
from dataclasses import replace

import pytest

from benchkit.analysis.best_figures import against_history
from benchkit.analysis.gate import concern
from benchkit.analysis.samples import judge_samples
from benchkit.config.thresholds import shipped_thresholds
from benchkit.history.rows import row_of
from benchkit.results.result import Metric
from benchkit.run.paired_metric import Bounds, PairedMetric
from tests.readers.test_harnesses import CATCH2_XML, catch2, llama_row
from tests.support.history import branch_of, compare, days_ago

LIMITS = shipped_thresholds()


def as_catch2(low, value, high):
    return catch2("sums", ("a", "5  16  154 us"), ("", f"{value} us  {low * 1000} ns  {high} us"))


def as_catch2_xml(low, value, high):
    mean = f'value="{value}" lowerBound="{low}" upperBound="{high}"'
    return CATCH2_XML.replace('value="1500"', mean)


def as_criterion(low, value, high):
    return f"sum    time:   [{low * 1000} us {value} ms {high} ms]"


def as_go(*times):
    return "".join(f"BenchmarkA \t9\t {each} ns/op\n" for each in times)


def as_go_rate(*times):
    return "goos: a\ngoarch: b\n" + "".join(f"BenchmarkA \t9\t {9 / e} req/s\n" for e in times)


def as_llama_bench(*times):
    return json.dumps([llama_row(samples_ts=[100 / each for each in times])])


def as_hyperfine_text(low, value, high):
    mean = f"  Time (mean \u00b1 \u03c3):  {value} ms \u00b1 1 ms"
    return f"Benchmark 1: ls\n{mean}\n  Range (min \u2026 max):  {low} ms \u2026 {high} ms"


WRITERS = as_catch2, as_catch2_xml, as_criterion, as_go, as_go_rate, as_llama_bench
QUIET = 0.99, 1.0, 1.02


@pytest.fixture
def metric(from_file):
    """Return a function that gives the only metric of a file."""

    def read(text):
        (found,) = from_file(text).metrics.values()
        return found

    return read


def row(before, after):
    return row_of("a", after, judge_samples("a", before, after, LIMITS))


@pytest.mark.parametrize("write", [*WRITERS, as_hyperfine_text])
@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (QUIET, (1.06, 1.07, 1.08), "similar"),  # another process, steady but a little slower
        (QUIET, (1.02, 5.0, 20.0), "similar"),  # one interruption
        ((1.02, 5.0, 20.0), QUIET, "similar"),
        (QUIET, (1.35, 1.8, 2.4), "similar"),  # a shared core
        (QUIET, (1.15, 1.2, 1.3), "regressed"),
        (QUIET, (2.0, 2.01, 2.02), "regressed"),
        (QUIET, (2.0, 7.0, 30.0), "regressed"),
        ((1.02, 5.0, 20.0), (2.0, 2.01, 2.02), "regressed"),
        (QUIET, (0.79, 0.8, 0.9), "improved"),
    ],
)
def test_two_runs_are_judged_by_their_best_figures(metric, write, before, after, status):
    found = row(metric(write(*before)), metric(write(*after)))
    assert (found.status, bool(concern(found))) == (status, status == "regressed")
    assert (abs(found.change) >= found.threshold) == (status != "similar")
    assert status == "similar" or (found.harm > 0) == (status == "regressed")


def test_the_tools_own_values_are_shown_unless_they_would_mislead(metric):
    quiet, slower, hit = (metric(as_go(*e)) for e in (QUIET, (1.9, 2, 2.1), (1.02, 5, 20)))
    assert (row(quiet, slower).before, row(quiet, slower).after) == pytest.approx((1e-9, 2e-9))
    assert (row(quiet, quiet).threshold, row(quiet, slower).note) == (0.1, "")
    assert row(quiet, hit).after == pytest.approx(1.02e-9)
    assert row(quiet, hit).note.endswith("they are 1.00 ns and 5.00 ns")


@pytest.mark.parametrize("write", WRITERS[:3])
def test_an_interval_that_does_not_hold_its_value_is_ignored(metric, write):
    assert row(metric(write(*QUIET)), metric(write(0.99, 2, 1.02))).status == "regressed"


def test_the_best_figure_does_not_depend_on_the_number_of_repetitions(metric):
    bests = (metric(as_go(*[5, 4, 3, 2, 1] * n, *[0.1] * (n > 1))).labels["best"] for n in (1, 6))
    assert list(bests) == pytest.approx([1e-9] * 2)


def test_a_steady_median_shows_a_slowdown_that_an_unsteady_one_cannot(metric):
    def status(spread):
        line = "test a ... bench: {} ns/iter (+/- {})"
        return row(metric(line.format("1,000", 50)), metric(line.format("1,200", spread))).status

    assert [status(50), status("1,100")] == ["regressed", "unjudged"]


def test_counts_and_the_first_releases_formats_keep_their_minimum_threshold(from_file, metric):
    def google(*times):
        rows = [{"name": "a", "real_time": each, "time_unit": "ns"} for each in times]
        return metric({"benchmarks": rows})

    def allocations(count):
        text = f"BenchmarkA \t9\t 5 ns/op\t {count} allocs/op\n" * 3
        return from_file(text).metrics["BenchmarkA allocs/op"]

    assert row(google(*QUIET), google(1.06, 1.07, 1.08)).status == "regressed"
    assert row(allocations(100), allocations(105)).status == "regressed"


def test_a_command_bench_is_judged_by_its_runs_best_figures(from_command):
    from_bench = {"bench": "command.x.pass"}
    assert from_command(as_go(1, 5, 9))["BenchmarkA"].best == pytest.approx(1e-9)

    def bench(best, *samples):
        return Metric(samples[1], "s", "lower", samples, labels=from_bench | {"best": best})

    quiet = bench(0.99, *QUIET)
    assert row(quiet, bench(1.06, 1.06, 1.07, 1.08)).status == "regressed"
    assert row(quiet, bench(1.06, 0.9, 1.07, 1.08)).status == "similar"
    assert row(quiet, bench(1.0, 2, 3, 4)).status == "similar"
    # Pairs can tell a slowdown of some repetitions from noise, so they use the values.
    paired = PairedMetric("lower", Bounds.resolving(2), 0.05)
    paired.add(quiet, bench(0.99, 2, 3, 4), alone=True)
    assert paired.ratios == [pytest.approx(math.log(3 / quiet.value))]


@pytest.mark.parametrize("days", [1, 12])
def test_a_history_is_judged_by_its_best_figures(checkout, from_file, days):
    def run(figures, day):
        result = from_file(as_catch2(*figures))
        return replace(result, id=f"{day:032}", started=days_ago(day))

    hit = 0.99, 5.0, 20.0
    history = [run(hit if day % 2 else QUIET, day) for day in range(1, days + 1)]
    branch_of(checkout).append_all(history)
    for figures, failure in (((1, 1.01, 2), None), ((1, 6, 9), None), ((2, 2.1, 3), "slower")):
        (found,) = compare(checkout, run(figures, 0)).boards[0].rows
        assert concern(found) == failure


def test_a_long_history_resolves_small_changes_in_spite_of_a_usual_delay():
    def day(best):
        return Metric(best * 1.05, "s", "lower", labels={"best": best})

    verdict = against_history("a", [day(1)] * 12, day(1.06), LIMITS)
    assert (verdict.status, verdict.baseline) == ("regressed", pytest.approx(1.05))
    assert against_history("a", [day(1), Metric(1, "s", "lower")], day(1), LIMITS) is None


def test_doubled_work_fails_whatever_the_delays_are():
    dice = random.Random(0)
    for _ in range(500):
        sign, better = dice.choice([(1, "lower"), (-1, "higher")])
        before, equal, doubled = (
            Metric((best * math.exp(dice.expovariate(2))) ** sign, "s", better, labels=labels)
            for best in (dice.uniform(1, 1.3), 1.09, 2)
            for labels in [{"best": best**sign}]
        )
        assert concern(row(before, doubled))
        assert row(before, equal).status != "regressed"


@pytest.mark.parametrize("best", [None, "1", [1], 0, -1, 1e308, math.inf, math.nan, 10**400])
def test_a_label_that_is_not_a_figure_is_ignored(best):
    before, after = (Metric(each, "s", "lower", labels={"best": best}) for each in (1, 2))
    assert row(before, after).status == "regressed"
