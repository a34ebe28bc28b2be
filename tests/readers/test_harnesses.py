"""The text that Go, Rust, Catch2 and the inference engines print, written here by hand."""

import csv
import io
import json
import random
import re

import pytest

from benchkit.analysis.gate import SLOWER, concern
from benchkit.benches.command.bench import Invocation, MetricRule
from benchkit.benches.command.printed import read_printed
from benchkit.benches.command.readings import readings_of
from benchkit.common.errors import BenchkitError, InputError
from benchkit.config.project import Project
from benchkit.history.policy import read_policy
from benchkit.history.two_runs import diff
from benchkit.measure.stopwatch import Timed
from benchkit.results.names import BenchName

RULE = "-" * 79
GO = """goos: linux
goarch: 386
pkg: a
BenchmarkSum-8   \t9100\t  13.0 ns/op\t 77.1 MB/s\t  16 B/op\t  1 allocs/op
BenchmarkSum-8   \t9100\t  15.0 ns/op\t 66.7 MB/s\t  16 B/op\t  1 allocs/op
.BenchmarkLoud-8 \tread 100 5 files
...    20\t  7 ns/op\t 120 p99-ns\t 9 req/s
BenchmarkSame \t 10\t 1 ns/op
PASS
ok  \ta\t1.2s
pkg: b
BenchmarkSame \t 10\t 2 ns/op
"""
LIBTEST = """
running 3 tests
test plain ... ignored
test m::sum  ... bench:       1,310.50 ns/iter (+/- 12.00) = 133 MB/s
test m::loud ... hello
bench:           5 ns/iter (+/- 1)

test result: ok. 0 passed; 0 failed; 1 ignored; 2 measured; 0 filtered out
"""
CRITERION = """Benchmarking 20
sum 20                  time:   [990.04 ns 1.0215 µs 1.0368 µs]
                        thrpt:  [165.08 MiB/s 169.57 MiB/s 171.93 MiB/s]
                 change:
                        time:   [-33.893% -32.236% -29.921%] (p = 0.00 < 0.05)
a_name_that_needs_its_own_line 64
                        time:   [310.00 ps 320.00 ps 330.00 ps]
"""
CATCH2_XML = """<?xml version="1.0" encoding="UTF-8"?>
<Catch2TestRun name="c"><TestCase name="a &amp; b">
<Section name="deep"><BenchmarkResults name="sum"><mean value="1500"/></BenchmarkResults></Section>
<OverallResult success="true"/></TestCase></Catch2TestRun>
"""
ONNX_RUNTIME = """Session creation time cost: 0.25 s
First inference time cost: 2 ms
Total inference requests: 100
Average inference time cost total: 2.5 ms
Number of inferences per second: 400
Peak working set size: 36696064 bytes
Runs:100
"""
TRTEXEC = """&&&& RUNNING TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=/m/yolo.v8.onnx
[10/14/2025-22:31:19] [I] === Performance summary ===
[10/14/2025-22:31:19] [I] Throughput: 180 qps
[10/14/2025-22:31:19] [I] Latency: min = 5 ms, max = 24 ms, mean = 7 ms, median = 6 ms, p = 9 ms
[10/14/2025-22:31:19] [I] H2D Latency: min = 1 ms, max = 1 ms, mean = 1 ms, median = 1 ms
[10/14/2025-22:31:19] [I] GPU Compute Time: min = 4 ms, max = 9 ms, mean = 6 ms, median = 5 ms
&&&& PASSED TensorRT.trtexec [TensorRT v100300] # trtexec --onnx=/m/yolo.v8.onnx
"""
HYPERFINE = """Benchmark 1: sleep 1
  Time (mean \u00b1 \u03c3):      1.003 s \u00b1  0.001 s    [User: 0.002 s, System: 0.001 s]
  Range (min \u2026 max):    1.002 s \u2026  1.004 s    10 runs

Benchmark 2: ls
  Time (abs \u2261):        850.5 \u00b5s               [User: 0.2 ms, System: 0.0 ms]
"""
PYTEST = f"""{RULE}
Name (time in us)         Min              Median            OPS (Kops/s)        Rounds
{RULE}
test_a[x 1]            2.0000 (1.0)        2.5000 (1.0)        400.0 (1.0)          12
test_b             1,100.0000 (>1000.0)  1,200.0000 (480.0)      0.8 (0.00)          5
{RULE}
"""


def llama_row(**keys):
    row = {"build_commit": "3c585b3", "build_number": 1, "model_filename": "m/tiny.gguf"}
    return row | {"n_threads": 1, "n_prompt": 16, "n_gen": 0, "avg_ts": 80.0} | keys


def catch2(title, *rows, last_column="est run time\n   mean\n   std dev"):
    heading = f"benchmark name     samples  iterations  {last_column}"
    table = (f"{name:37}{figures:>41} " for name, figures in rows)
    return "\n".join([RULE, title, RULE, "c.cpp:4", "." * 79, "", heading, RULE, *table, "", ""])


def catch2_rows(name, mean):
    return (
        (name, "5  16  154 us"),
        ("", f"  {mean}" * 3),
        ("", "2 ns  2 ns  2 ns"),
        ("", ""),
    )


OUTPUTS = {
    "go": GO,
    "libtest": LIBTEST,
    "criterion": CRITERION,
    "catch2": catch2("sums", *catch2_rows("small", "3 us")) + f"{'=' * 79}\n",
    "catch2 xml": CATCH2_XML,
    "llama-bench": json.dumps([llama_row(), llama_row(n_prompt=0, n_gen=8)], indent=2),
    "onnxruntime": ONNX_RUNTIME,
    "trtexec": TRTEXEC,
    "hyperfine": HYPERFINE,
    "pytest-benchmark": PYTEST,
}


@pytest.fixture
def values(from_file):
    """Return a function that gives a file's values by name, with None for each failure."""

    def read(text):
        result = from_file(text)
        found = {name: pytest.approx(each.value) for name, each in result.metrics.items()}
        return found | {each.name: None for each in result.failed}

    return read


def as_go_events(text):
    """Go splits a line over several events, and the events of packages may alternate."""
    first, second = ([*re.findall(r"[^\t\n]*[\t\n]", e)] for e in re.split("(?=pkg: b)", text))
    parts = [("a", first[:8]), ("b", second[:2]), ("a", first[8:]), ("b", second[2:])]
    events = ({"Action": "output", "Package": p, "Output": e} for p, part in parts for e in part)
    return "\n".join(json.dumps(each, separators=(",", ":")) for each in events)


@pytest.mark.parametrize("form", [str, str.expandtabs, as_go_events])
def test_go_gives_every_column_and_keeps_packages_apart(from_file, values, form):
    assert values(form(GO)) == {
        "BenchmarkSum_8": 14e-9,
        "BenchmarkSum_8 B/op": 16,
        "BenchmarkSum_8 allocs/op": 1,
        "BenchmarkLoud_8": 7e-9,
        "BenchmarkLoud_8 p99_ns": 120e-9,
        "BenchmarkLoud_8 req/s": 9,
        "BenchmarkSame#a": 1e-9,
        "BenchmarkSame#b": 2e-9,
    }
    metrics = from_file(form(GO)).metrics
    assert len(metrics["BenchmarkSum_8"].samples) == 2
    assert [name for name, e in metrics.items() if e.better == "higher"] == [
        "BenchmarkLoud_8 req/s"
    ]
    assert not any(each.labels for each in metrics.values())


@pytest.mark.parametrize(
    ("ending", "name"),
    [
        ("--- FAIL: BenchmarkBad\nFAIL\tb\t0.1s", "BenchmarkBad"),
        ("BenchmarkBad-2 \t--- FAIL: BenchmarkBad-2", "BenchmarkBad_2"),
        ("BenchmarkBad \t 0\t NaN ns/op\npanic: x\nFAIL\tb\t0.1s", "BenchmarkBad"),
        ("BenchmarkBad \t", "BenchmarkBad"),
        ("BenchmarkBad \tsignal: killed\nFAIL\tb\t0.1s", "BenchmarkBad"),
        ("FAIL\tc [build failed]", "c"),
        ("--- FAIL: TestA (0.00s)\nFAIL\nFAIL\tc\t0.1s", "c"),
    ],
)
def test_a_go_benchmark_or_package_without_a_result_has_failed(values, ending, name):
    assert values(GO + ending) == values(GO) | {name: None}


def test_go_names_a_package_by_the_end_of_its_path_if_that_is_enough(values):
    def names(*packages):
        return list(values("".join(f"pkg: {e}\nBenchmarkA \t9\t 1 ns/op\n" for e in packages)))

    assert names("example.com/a/db", "example.com/a/web") == ["BenchmarkA#db", "BenchmarkA#web"]
    assert len(set(names("example.com/a/db", "example.com/b/db"))) == 2


def test_libtest(values):
    assert values(LIBTEST) == {"m::sum": 1310.5e-9, "m::loud": 5e-9}
    again = "test m::sum ... bench: 2 ns/iter (+/- 0)\ntest bad ... FAILED\ntest cut ... "
    assert values(LIBTEST + again) == {
        "m::sum#1": 1310.5e-9,
        "m::sum#2": 2e-9,
        "m::loud": 5e-9,
        "bad": None,
        "cut": None,
    }
    terse = "iFtest a ... bench: 2 ns/iter (+/- 0)\ntest result: FAILED. 0 passed; 1 failed"
    assert values(terse) == {"a": 2e-9, "libtest": None}
    events = '{ "type": "bench", "name": "a", "median": 7.5 }\n'
    events += '{ "type": "test", "name": "b", "event": "failed" }'
    assert values(events) == {"a": 7.5e-9, "b": None}


def test_criterion_gives_its_estimates_and_not_its_changes(values):
    assert values(CRITERION) == {"sum 20": 1.0215e-6, "a_name_that_needs_its_own_line 64": 320e-12}
    started = "Benchmarking sum 20: Warming up for 3 s\n"
    assert values(started + CRITERION) == values(CRITERION)
    panic = "Benchmarking a: b: Warming up for 3 s\nthread 'main' panicked"
    assert values(CRITERION + panic) == values(CRITERION) | {"a: b": None}


def test_catch2_with_sections_long_titles_and_printing_benchmarks(values):
    loud = catch2("loud", *catch2_rows("a", "4 us")).replace("   5  16", "loading\n  5  16")
    text = catch2("sums\n  deep", *catch2_rows("a", "1 us"), *catch2_rows("size 64", "2 m"))
    text = text.replace("size 64", "setting up\nsize 64")
    text += catch2("a long\ntitle", ("a", "5  16  3 us"), last_column="mean") + loud
    assert values(text) == {
        "sums/deep/a": 1e-6,
        "sums/deep/size 64": 120,
        "a long title/a": 3e-6,
        "loud/a": 4e-6,
    }
    assert values(CATCH2_XML) == {"a & b/deep/sum": 1.5e-6}


def test_the_times_of_a_failed_catch2_test_do_not_count(values):
    text = catch2("wrong", *catch2_rows("a", "1 us")) + "c.cpp:5: FAILED:\n  CHECK( a )\n"
    text += catch2("throws", ("a", "Benchmark failed (no luck)")) + OUTPUTS["catch2"]
    text += catch2("cut", ("a", "5  16  154 us"))
    assert values(text) == {"wrong/a": None, "throws/a": None, "cut/a": None, "sums/small": 3e-6}
    assert values(CATCH2_XML.replace("true", "false")) == {"a & b/deep/sum": None}


def test_catch2_with_scenarios_and_expected_failures(values):
    text = catch2("Scenario: a\n      Given: b\n       When: c", *catch2_rows("d", "1 us"))
    text += "c.cpp:5: FAILED:\n\ntest cases: 3 | 1 passed | {}1 failed as expected\n"
    name = "Scenario: a/Given: b/When: c/d"
    assert [values(text.format(e))[name] for e in ("", "1 failed | ")] == [1e-6, None]


def test_llama_bench_names_the_model_the_test_and_the_settings_that_vary(values, from_command):
    rows = [llama_row(), llama_row(n_threads=4, avg_ts=300), llama_row(n_gen=4, n_depth=8)]
    expected = {"tiny.pp16#n_threads=1": 80, "tiny.pp16#n_threads=4": 300, "tiny.pp16_tg4_d8": 80}
    for text in (json.dumps(rows, sort_keys=True), "\n".join(map(json.dumps, rows))):
        assert values(text) == expected
    switches = [llama_row(flash_attn=each) for each in (False, True)]
    assert list(values(switches)) == ["tiny.pp16#flash_attn=0", "tiny.pp16#flash_attn=1"]
    assert values(json.dumps(llama_row())) == {"tiny.pp16": 80}
    assert values(OUTPUTS["llama-bench"].removesuffix("]"))["llama_bench"] is None
    assert list(from_command(OUTPUTS["llama-bench"])) == ["pp16", "tg8"]
    two_models = [llama_row(), llama_row(model_filename=r"C:\m\big.gguf")]
    assert list(from_command(two_models)) == ["tiny_pp16", "big_pp16"]


def test_output_that_another_program_has_saved_again(values):
    row = llama_row(cpu_info="a, b")
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        csv.writer(file := io.StringIO(), quoting=quoting).writerows([row, row.values()])
        assert values(file.getvalue()) == {"tiny.pp16": 80}
    for text in OUTPUTS.values():
        assert values(text.replace(" ", "\xa0")) == values(text)


def test_an_error_of_llama_bench_is_a_failure_in_every_format(values):
    error = "\nmain: error: failed to load model 'm'"
    for text in (json.dumps(llama_row()), f"[\n{json.dumps(llama_row())}"):
        assert values(text + error) == {"tiny.pp16": 80, "llama_bench": None}


def test_the_printed_results_of_hyperfine_and_pytest_benchmark(values):
    assert values(HYPERFINE) == {"sleep 1": 1.003, "ls": 850.5e-6}
    ending = "  Warning: Ignoring non-zero exit code.\nBenchmark 3: cut\n"
    assert values(HYPERFINE + ending) == {"sleep 1": 1.003, "ls": None, "cut": None}
    assert values(PYTEST) == {"test_a[x 1]": 2.5e-6, "test_b": 1.2e-3}
    assert values(f"{PYTEST}FAILED t.py::T::test_b - assert 0")["test_b"] is None
    assert set(values(PYTEST.replace("Median", "Max")).values()) == {None}
    tests = [{"fullname": f"t.py::{e}", "stats": {"median": 1}} for e in ("test_a[x 1]", "test_b")]
    document = json.dumps({"benchmarks": tests})
    assert values(PYTEST + document) == values(document)


def test_a_log_line_amid_a_tools_output_is_not_a_metric_of_the_file(values, capsys):
    own = 'rows 2000\nsetup 5 ms\n{"metric": "n", "value": 3, "better": "lower"}\n'
    assert values(GO + own) == values(GO) | {"setup": 0.005, "n": 3}
    assert "'rows' are not read" in capsys.readouterr().err


def test_onnxruntime_perf_test(values):
    expected = {"latency": 0.0025, "throughput": 400, "time_to_model_ready": 0.25}
    expected = {f"onnxruntime_perf_test.{name}": each for name, each in expected.items()}
    assert values(ONNX_RUNTIME) == expected | {"onnxruntime_perf_test.peak_memory": 36696064}
    found = values(f"{ONNX_RUNTIME}P50 Latency: 2.1e-05 s\nSession creation time cost: 1 s")
    assert [found[f"onnxruntime_perf_test.latency#{n}"] for n in (1, 2)] == [2.1e-5, None]


def test_trtexec(values):
    times = {"latency": 0.006, "gpu_compute_time": 0.005}
    assert values(TRTEXEC) == {f"yolo_v8.{k}": e for k, e in (times | {"throughput": 180}).items()}
    statistics = (
        "[I] min: 1 ms\n[I] max: 9 ms\n[I] mean: 7 ms\n[I] median: {} ms (end to end 8 ms)\n"
    )
    seventh = f"[I] Host Latency\n{statistics.format(6)}[I] throughput: 0 qps\n"
    seventh += f"[I] GPU Compute\n{statistics.format(5)}"
    exported = [{"startEnqMs": 1, "computeMs": n - 1, "latencyMs": n} for n in (2, 6, 90)]
    for text in (seventh, json.dumps(exported)):
        assert values(text) == {f"trtexec.{name}": each for name, each in times.items()}
    for text in (TRTEXEC.replace("PASSED", "FAILED"), TRTEXEC.partition("\n")[0]):
        assert values(text) == {"yolo_v8.latency": None}


def test_a_trtexec_that_only_builds_is_judged_by_its_own_time(from_command):
    assert from_command(TRTEXEC.partition("\n")[0] + " --skipInference") == {}


def test_results_that_are_printed_in_two_formats_are_read_once(values):
    table = catch2("a & b\n  deep", *catch2_rows("sum", "2 us"))
    assert values(table + CATCH2_XML) == values(CATCH2_XML)
    events = as_go_events(GO + "--- FAIL: BenchmarkBad\n") + "\nFAIL\tc [build failed]"
    assert values(events) == values(GO) | {"BenchmarkBad": None, "c": None}


def test_the_outputs_of_several_tools_in_one_text_are_all_read(values):
    expected = {name: each for text in OUTPUTS.values() for name, each in values(text).items()}
    assert values("\n".join(OUTPUTS.values())) == expected


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("tool", OUTPUTS)
def test_a_command_is_judged_by_its_results_and_not_by_its_own_time(from_file, tool, stream):
    name, call = BenchName("command", "x", "pass"), Invocation(("x",))
    streams = {"stdout": "", "stderr": ""} | {stream: OUTPUTS[tool]}
    printed = read_printed(name, call, **streams).readings
    expected = [each.value for each in from_file(OUTPUTS[tool]).metrics.values()]
    assert [each.value for each in printed] == expected
    timed = Timed(None, wall=1234.5)
    timed_itself = [e.metric for e in readings_of(name, call, timed, printed) if e.value == 1234.5]
    assert timed_itself == ["command.x.wall_time.pass"]
    # That series held the wall time before the tool's output was read.
    assert name.metric("evaltime") not in [each.metric for each in printed]


def test_a_commands_own_metrics_keep_their_names_beside_a_tools_output(from_command):
    rule = MetricRule("latency", r"\] Latency: .* mean = (\S+) ms", "ms")
    found = from_command(f"{TRTEXEC}throughput 7 qps\n", rules=(rule,))
    expected = {"latency": 0.007, "throughput": 7, "gpu_compute_time": 0.005}
    expected |= {"tool_latency": 0.006, "tool_throughput": 180}
    assert {name: each.value for name, each in found.items()} == pytest.approx(expected)
    assert from_command(TRTEXEC, rules=(MetricRule("latency", r"no (\d+)"),))["latency"].failure
    found = from_command(f"{GO}{LIBTEST}BenchmarkSum-8 2 s\nBenchmarkAll 3 s\ntest 4 s\n")
    assert [found[each].value for each in ("BenchmarkSum_8", "BenchmarkAll", "test")] == [2, 3, 4]


@pytest.mark.parametrize("log", [{"avg_ts": 5}, {"build_commit": "3c585b3", "build_number": 1}])
def test_a_programs_own_json_is_not_taken_for_llama_bench(from_command, log):
    assert list(from_command(f"{json.dumps(log)}\ndecode 3 ms")) == ["decode"]


@pytest.fixture
def verdicts(tmp_path):
    """Return a function that gives each row of `diff` as its status and its gate failure."""
    policy = read_policy(Project(tmp_path), None)
    return lambda *results: [(each.status, concern(each)) for each in diff(*results, policy).rows]


def test_allocations_may_fall_to_zero_but_not_rise_from_it(from_file, verdicts):
    some, none = (from_file(f"BenchmarkA \t9\t 5 ns/op\t {n} allocs/op") for n in (8, 0))
    assert verdicts(some, none)[1] == ("improved", None)
    assert verdicts(none, some)[1] == ("regressed", SLOWER)


@pytest.mark.parametrize("tool", OUTPUTS)
def test_damaged_output_is_read_or_refused_and_never_crashes(from_file, from_command, tool):
    dice, whole = random.Random(0), OUTPUTS[tool]
    for _ in range(60):
        start = dice.randrange(len(whole))
        noise = dice.choice(["", "\n", "1e999", ",", "{", "\t", "\0", "null"])
        text = whole[:start] + noise + whole[start + dice.choice([0, 1, 9, len(whole)]) :]
        for read, error in ((from_file, InputError), (from_command, BenchkitError)):
            try:
                assert read(text) is not None
            except error as refusal:
                assert str(refusal).endswith((".", "?"))  # noqa: PT017
