"""Budgets: reading them from a manifest, checking a result against them, and every gate."""

import json
import random
from dataclasses import replace

import pytest

from benchkit.analysis.budgets import check_budgets
from benchkit.analysis.gate import exit_status
from benchkit.benches.manifest import read_suite
from benchkit.common.errors import InputError
from benchkit.config.project import Project
from benchkit.config.renames import Renames
from benchkit.history.budget_changes import weakened_budgets
from benchkit.report.comment import render_comment
from benchkit.results.figures import budget_limit, budget_value
from benchkit.results.result import Metric, MetricBudget, Problem, Result
from tests.support.cli import run_task
from tests.support.history import compare, record_nights
from tests.support.manifests import command_entry
from tests.support.results import TIME, make_result

MATMUL = '[[bench]]\nkind = "matmul"\nshapes = ["8,8,8"]\n'
BENCH = "matmul.8x8x8.f32"


@pytest.fixture
def read(tmp_path):
    def budgets_of(lines, ladder=(), target=()):
        (path := tmp_path / "suite.toml").write_text(MATMUL + lines)
        return read_suite(Project(tmp_path), path, None, ladder, None, target).budgets

    return budgets_of


@pytest.mark.parametrize(
    ("reading", "text", "limit", "unit", "shown"),
    [
        ("evaltime", "< 9 ms", 0.009, "s", "< 9 ms"),
        ("evaltime", " ≤250\u00a0µs ", 0.00025, "s", "<= 250 µs"),
        ("evaltime", "< 1.5 seconds", 1.5, "s", "< 1.5 seconds"),
        ("peak_memory", "<64MB", 64e6, "B", "< 64 MB"),
        ("peak_memory", "< 64 MiB", 2**26, "B", "< 64 MiB"),
        ("tg128", "> 20 tokens per second", 20, "tok/s", "> 20 tokens per second"),
        ("missed", "<= 1%", 0.01, "share", "<= 1 %"),
        ("energy", "< 2.5 mJ", 0.0025, "J", "< 2.5 mJ"),
        ("instructions", "< 150 M", 150e6, "instructions", "< 150 M"),
        ("instructions", "< 1e4", 1e4, "instructions", "< 10,000"),
        ("accuracy", ">= .9", 0.9, "", ">= 0.9"),
    ],
)
def test_a_limit_is_converted_to_the_stored_unit(read, reading, text, limit, unit, shown):
    (budget,) = read(f'budgets = {{ {reading} = "{text}" }}')
    assert (budget.metric, budget.limit, budget.unit) == (
        f"matmul.8x8x8.{reading}.f32",
        limit,
        unit,
    )
    assert budget_limit(budget) == shown


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ('"< 15 ms"', "expected a table"),
        ("{ evaltime = 0.015 }", "Write <, <=, > or >="),
        ('{ evaltime = "15 ms" }', "Write <, <=, > or >="),
        ('{ evaltime = "< 1,5 ms" }', "no comma"),
        ('{ evaltime = "< nan ms" }', "is not a limit"),
        ('{ evaltime = "< 1e999 ms" }', "too large"),
        ('{ evaltime = "< 15" }', "Use ns, us, ms"),
        ('{ peak_memory = "< 64 Mb" }', "Use B, kB, MB"),
        ("{ evaltime = [] }", "is not a limit"),
        ('{ binary_size.tool = "< 1 MB" }', "with dots in quotes"),
        ('{ "bundle.compile_time" = "< 1 s" }', "not a bench's reading"),
        ('{ evaltime = { limit = "< 1 s", target = ["local"] } }', "Did you mean 'targets'"),
        ('{ evaltime = { limit = "< 1 s", targets = ["cortex-a35"] } }', "is not known"),
        ('{ evaltime = { limit = "< 1 s", targets = [] } }', "give at least one"),
        ('{ evaltime = { limit = "< 1 s", threads = [4] } }', "that the bench has: 1."),
        ('{ evaltime = { limit = "< 1 s", runtimes = ["cdua"] } }', "Did you mean 'cuda'"),
    ],
)
def test_a_wrong_budget_is_refused_with_its_place(read, given, said):
    with pytest.raises(InputError, match=r"suite\.toml: bench #1: budgets") as error:
        read(f"budgets = {given}")
    assert said in str(error.value)


def test_a_limit_is_for_the_targets_and_variants_that_it_lists(read):
    lines = """threads = [2]
    [bench.budgets]
    evaltime = ["< 9 s", { limit = "< 2 s", threads = [2] }, { limit = "< 5 s", targets = ["local"] }]
    """  # noqa: E501

    def limits(target):
        return [(e.bench[13:], e.limit) for e in read(lines, ladder=[1, 2, 4], target=[target])]

    assert limits("cortex-a53") == [("f32", 9), ("f32_t2", 9), ("f32_t2", 2)]
    assert limits("local") == [("f32", 9), ("f32", 5), ("f32_t2", 9), ("f32_t2", 2), ("f32_t2", 5)]


def test_the_shown_value_is_on_the_same_side_of_the_limit_as_the_real_one():
    dice = random.Random(1)
    for _ in range(2000):
        written = round(dice.uniform(1, 2000), dice.randrange(3))
        budget = MetricBudget(BENCH, TIME, "<", written / 1000, "s", "ms")
        value = budget.limit * (1 + dice.choice((1, -1)) * 10 ** dice.uniform(-8, -0.1))
        shown = float(budget_value(budget, value).removesuffix(" ms").replace(",", ""))
        assert shown != written
        assert (shown < written) == budget.allows(value)


def with_budget(reading="evaltime", operator="<", limit=1.0, unit="s", value=None, **changes):
    name = f"matmul.8x8x8.{reading}.f32"
    result = make_result(budgets=(MetricBudget(BENCH, name, operator, limit, unit, unit),))
    if value is not None:
        changes["metrics"] = {**result.metrics, name: Metric(value, unit, "lower", (), "w")}
    return replace(result, **changes)


UNCHECKED = {TIME: Metric(0.5, "s", "lower", (), "w", {"bench": BENCH, "checked": False})}
COUNT = {"reading": "instructions", "unit": "instructions"}
CASES = {
    "within": (with_budget(), "met", ""),
    "at an open limit": (with_budget(limit=0.5), "broken", ""),
    "at a closed limit": (with_budget(operator="<=", limit=0.5), "met", ""),
    "below a floor": (with_budget(operator=">"), "broken", ""),
    "misspelt": (with_budget("evaltmie"), "not measured", "Did you mean 'evaltime'?"),
    "another unit": (with_budget(unit="J"), "not measured", "Correct the limit's unit"),
    "skipped": (
        with_budget(metrics={}, skipped=(Problem(BENCH, "too large."),)),
        *("not measured", "skipped: too large"),
    ),
    "failed": (with_budget(failed=(Problem(BENCH, "no"),)), "unjudged", "its bench failed"),
    "cut short": (with_budget("p99", complete=False), "unjudged", "cut short"),
    "unchecked": (with_budget(metrics=UNCHECKED), "unchecked", "nothing checked"),
    "unchecked and over": (with_budget(limit=0.1, metrics=UNCHECKED), "broken", ""),
    "emulated time": (with_budget(emulated=True), "unjudged", "emulator"),
    "emulated memory": (
        with_budget("peak_memory", unit="B", value=0, emulated=True),
        *("unjudged", "emulator"),
    ),
    "emulated count": (with_budget(**COUNT, value=2, emulated=True), "broken", ""),
    "no count": (
        with_budget(**COUNT, emulated=True, settings={"why_no_counts": "no plugins"}),
        *("not measured", "no plugins"),
    ),
    "count on a board": (with_budget(**COUNT), "unjudged", "only an emulator"),
    "count on x86": (
        with_budget(**COUNT, settings={"countable": False}),
        *("not measured", "no emulator can count"),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_only_a_measured_and_checked_value_meets_a_budget(name):
    result, status, said = CASES[name]
    (check,) = check_budgets([Result.from_json(result.to_json(), "the file")])
    assert (check.status, said in check.reason) == (status, True), check
    assert check.fails_gate == (status in ("broken", "not measured", "unchecked"))


def test_a_stored_budget_is_validated_and_keeps_later_keys():
    document = json.loads(with_budget().to_json())
    document["budgets"][0]["later"] = 1
    assert json.loads(Result.from_document(document, "").to_json()) == document
    document["budgets"][0]["operator"] = "=="
    with pytest.raises(InputError, match="operator"):
        Result.from_json(json.dumps(document).encode(), "the file")
    assert b"budgets" not in make_result().to_json()


def test_the_comment_is_green_only_if_every_budget_is_met(checkout):
    record_nights(checkout, head := checkout.commit(), 0.5)
    for name, status, start, section in [
        ("within", 0, "🟢 No speed regression in 1 series on 1 board; 1 budget met", "are met: 1"),
        ("below a floor", 3, "🔴 1 budget broken", "| 0.5 s | \\> 1 s |"),
        ("misspelt", 3, "🔴 1 budget not measured", "Did you mean"),
        ("unchecked", 3, "🔴 1 budget unchecked", "set \\`expect"),
        ("count on a board", 0, "🟡 No speed regression", "could not be judged"),
    ]:
        comparison = compare(checkout, replace(CASES[name][0], commit=head))
        text = render_comment(comparison)
        assert (exit_status(comparison), section in text) == (status, True), text
        assert text.startswith(f"### {start}")
        assert "benchkit accept" not in text


@pytest.mark.parametrize(
    ("now", "found"),
    [
        ([("<", 1.0)], []),
        ([("<=", 0.9)], []),
        ([("<", 2.0), ("<", 0.9)], []),
        ([("<=", 1.0)], ["loosened"]),
        ([("<", 2.0)], ["loosened"]),
        ([(">", 0.1)], ["removed"]),
        ([], ["removed"]),
    ],
)
def test_a_budget_that_allows_more_than_the_bases_is_found(now, found):
    earlier = [MetricBudget("old", "matmul.old.evaltime.f32", "<", 1.0, "s", "s")]
    result = make_result(budgets=tuple(MetricBudget(BENCH, TIME, *each, "s", "s") for each in now))
    checks = weakened_budgets(earlier, result, Renames({"matmul.old": "matmul.8x8x8"}))
    assert [each.status for each in checks] == found


def test_an_emulator_and_a_board_each_judge_their_own_budgets(checkout):
    record_nights(checkout, head := checkout.commit(), 0.5)
    counted = with_budget(**COUNT, limit=3, value=2, emulated=True, commit=head, id="emulated")
    both = (*counted.budgets, *with_budget().budgets)
    counted, timed = replace(counted, budgets=both), with_budget(budgets=both, commit=head)

    def statuses(*results):
        return sorted(each.status for each in compare(checkout, *results).budgets)

    assert statuses(counted, timed) == ["met", "met"]
    assert statuses(counted, replace(timed, target="other")) == ["met"] * 2 + ["unjudged"] * 2


def test_a_budget_that_the_history_had_fails_until_it_is_accepted(checkout, monkeypatch):
    budgets = with_budget(limit=0.4).budgets
    record_nights(checkout, head := checkout.commit(), 0.5, days=range(2, 13), budgets=budgets)
    for result, word in ((with_budget(), "loosened"), (make_result(), "removed")):
        comparison = compare(checkout, replace(result, commit=head))
        headline, *rest = render_comment(comparison).splitlines()
        assert exit_status(comparison) == 3
        assert headline.startswith(f"### 🔴 1 budget {word}")
        assert any(f"benchkit accept --name={TIME} --up-to=1 " in line for line in rest)
        assert any("0.4 s" in line and "breaks the earlier limit" in line for line in rest)
    monkeypatch.chdir(checkout.root)
    assert run_task("accept", name=[TIME], up_to=1, reason="A slower chip") == 0
    comparison = compare(checkout, with_budget(commit=head))
    assert exit_status(comparison) == 0
    assert "the limit is now \\< 1 s" in render_comment(comparison).split("#### Accepted")[1]
    # The acceptance covers neither a broken budget nor a slowdown.
    for result in (with_budget(limit=0.45), make_result(0.6)):
        assert exit_status(compare(checkout, replace(result, commit=head))) == 3
    # It is used up once the history has a run of a commit that contains it.
    budgets = with_budget().budgets
    record_nights(checkout, head := checkout.commit(), 0.5, days=[1], budgets=budgets)
    assert exit_status(compare(checkout, with_budget(limit=2.0, commit=head))) == 3


def printing(budget, name="x", extra=""):
    """Return a bench that prints its own time, so that a busy machine cannot change its verdict."""
    entry = command_entry(name, run=["echo", "work 20 ms/op"], expect="work")
    return f"{entry}{extra}budgets = {{ {budget} }}\n"


def test_a_budget_fails_every_gate_with_no_history(checkout, monkeypatch, capsys):
    monkeypatch.chdir(checkout.root)

    def run(status, task, **options):
        assert run_task(task, **options) == status, capsys.readouterr()
        return capsys.readouterr().out

    nightly_only = printing('work = "< 1 ms"', "y", 'when = ["nightly"]\n')
    checkout.write("manifests/default.toml", printing('work = "< 25 ms"') + nightly_only)
    assert "\n1 budget met\n" in run(0, "bench", samples=1, no_record=True)
    checkout.write("manifests/default.toml", printing('instructions = "< 1 G"'))
    assert "no emulator can count" in run(3, "bench", samples=1, no_record=True)
    checkout.write("manifests/default.toml", printing('work = "< 25 ms"'))
    checkout.commit()

    # The base has no such bench as `new`.
    over = printing('work = "< 15 ms"') + printing('peak_memory = "< 1 kB"', "new")
    checkout.write("manifests/default.toml", over)
    broken = "BUDGET BROKEN command.x.work.pass: it is 20 ms, and must be < 15 ms"
    assert broken in run(3, "bench", samples=1, no_record=True, output="../bench")
    assert broken in run(0, "bench", samples=1, no_record=True, no_gate=True)
    shown = run(3, "ab", base="HEAD", output="../ab", resolution=30, deadline=300)
    assert broken in shown
    assert shown.splitlines()[-1].startswith("2 budgets broken")
    for folder in ("../bench", "../ab"):
        assert run(3, "compare", results=folder).startswith("### 🔴 2 budgets broken")
    assert broken in run(3, "diff", a="../bench", b="../bench")
    run(0, "smoke")
    run(0, "build", output="../bundles", no_hwbench=True)
    shown = run(3, "bench", bundle="../bundles", filter="new", samples=1, no_record=True)
    assert "\n1 budget broken\n" in shown
    checkout.commit()
    flags = {"samples": 1, "no_smoke": True, "no_hwbench": True, "no_push": True}
    assert broken in run(3, "nightly", target=["local"], host="local", **flags)

    # The next change gets within its budgets by editing them.
    checkout.write("manifests/default.toml", printing('work = "< 30 ms"') + printing("", "new"))
    changed, pairs = "1 budget loosened; 1 budget removed", {"no_gate": True, "deadline": 300}
    assert changed in run(0, "ab", base="HEAD", output="../ab", resolution=30, **pairs)
    assert changed in run(0, "compare", results="../ab", no_gate=True).splitlines()[0]
    pairs |= {"compare": True, "base_bundle": "../bundles", "filter": "x", "output": "../edited"}
    shown = run(0, "bench", samples=1, no_record=True, **pairs)
    assert "it is 20 ms, and had to be < 15 ms; the limit is now < 30 ms" in shown
    assert "budget removed" not in shown
    assert "1 budget loosened" in run(3, "diff", a="../bench", b="../edited")


def test_a_saved_ab_is_judged_as_ab_judged_it(checkout, monkeypatch, capsys):
    monkeypatch.chdir(checkout.root)
    checkout.write("manifests/default.toml", printing('work = "< 25 ms"', "old"))
    checkout.commit()
    checkout.write("manifests/default.toml", printing('work = "< 30 ms"'))
    checkout.write("manifests/renames.toml", '"command.old" = "command.x"\n')
    assert run_task("ab", base="HEAD", output="../ab", resolution=30, deadline=300) == 3
    assert capsys.readouterr().out.splitlines()[-1].startswith("1 budget loosened; 1 budget met")
    assert run_task("accept", name=["command.x"], reason="A slower chip") == 0

    def report(folder):
        monkeypatch.chdir(folder)
        junit = checkout.root.parent / "junit.xml"
        assert run_task("report", results=[str(junit.with_name("ab"))], junit=str(junit)) == 0
        return capsys.readouterr().out.splitlines()[-1], junit.read_text().count("<failure")

    headline, failures = report(checkout.root)
    assert ("1 accepted; 1 budget met" in headline, failures) == (True, 0)
    headline, failures = report(checkout.root.parent / "ab")  # There is no project here.
    assert (headline.startswith("1 budget loosened; 1 budget met"), failures) == (True, 2)
