"""The percentiles that trtexec and onnxruntime_perf_test report."""

import json

import pytest

from tests.readers.test_harnesses import ONNX_RUNTIME, TRTEXEC
from tests.support.cli import run_task
from tests.support.manifests import command_entry

PERCENTILES = "percentile(90%) = 6.2 ms, percentile(99%) = 9 ms, percentile(99.9%) = 20 ms"


def trtexec(queries, flags=""):
    text = TRTEXEC.replace("p = 9 ms", f"{PERCENTILES}, percentile(100%) = 24 ms")
    return text.replace("onnx\n", f"onnx{flags}\n[I] Timing trace has {queries} queries\n", 1)


@pytest.fixture
def tails(from_file):
    """Return a function that gives a file's percentiles in ms, without the model's name."""

    def read(text):
        metrics = from_file(text).metrics.items()
        return {n.partition(".")[2]: round(e.value * 1000, 9) for n, e in metrics if "tail" in n}

    return read


def test_trtexec_gives_those_that_have_enough_evaluations(tails, capsys):
    every = {"latency_tail_p90": 6.2, "latency_tail_p99": 9, "latency_tail_p99_9": 20}
    assert tails(trtexec(2995)) == every
    assert list(tails(trtexec(299))) == list(every)[:2]
    assert "it had 299 evaluations: p99.9 needs 2,995" in capsys.readouterr().err
    assert list(tails(trtexec(298))) == list(tails(trtexec(2384, " --batch=8"))) == list(every)[:1]
    summary = trtexec("no")
    assert tails(summary) == {}
    assert "no count of evaluations" in capsys.readouterr().err
    assert list(tails(f"{summary}[I] Total Host Walltime: 3 s\n")) == list(every)[:2]


def test_tensorrt_7_and_exported_times(tails):
    lines = "[I] min: 1 ms\n[I] max: 9 ms\n[I] mean: 7 ms\n[I] median: 6 ms\n[I] percentile: "
    log = f"[I] Host Latency\n{lines}8.5 ms at 99% (end to end 9 ms at 99%)\n"
    log += f"[I] GPU Compute\n{lines}8 ms at 99%\n[I] total compute time: 3 s\n"
    assert tails(log) == {"latency_tail_p99": 8.5, "gpu_compute_time_tail_p99": 8}
    times = [{"startEnqMs": 1, "computeMs": 1, "latencyMs": n} for n in range(101, 0, -1)]
    found = tails(json.dumps(times))
    assert (len(found), found["latency_tail_p90"], found["latency_tail_p95"]) == (4, 91, 96)


def test_onnxruntime_perf_test(tails):
    lines = "".join(f"P{n} Latency: {n / 10000} s\n" for n in (50, 90, 95, 99, 999))
    assert tails(ONNX_RUNTIME + lines) == {"latency_tail_p90": 9, "latency_tail_p95": 9.5}
    assert tails(ONNX_RUNTIME.replace("100", "5000") + lines)["latency_tail_p99_9"] == 99.9


def test_a_percentile_fails_only_by_its_budget(checkout, monkeypatch):
    monkeypatch.chdir(checkout.root)
    checkout.write("a.txt", usual := trtexec(3000))
    for text in (usual.replace("= 9 ms", "= 90 ms"), trtexec(20)):
        checkout.write("b.txt", text)
        assert run_task("diff", a="a.txt", b="b.txt") == 0
    entry = command_entry(run=["cat", "a.txt"], files=["a.txt"], expect="PASSED")
    budget = '[bench.budgets]\nlatency_tail_p99 = "< 8 ms"\n'
    checkout.write("manifests/default.toml", entry + budget)
    said = checkout.bench("--no-record", status=3).stdout
    assert "BUDGET BROKEN command.x.latency_tail_p99.pass: it is 9" in said
