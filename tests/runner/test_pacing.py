"""Paced runs on the real runner and on engines. Only bounds that no load can break are checked."""

import itertools
import threading
import time
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from benchkit.analysis.latencies import Evaluation
from benchkit.benches import paced as paced_benches
from benchkit.benches.net.driver import pacing
from benchkit.benches.net.driver.engine import Work
from benchkit.benches.net.engines.onnxruntime import OnnxRuntime
from benchkit.benches.net.engines.openvino import OpenVino
from benchkit.benches.paced import PERIOD_NS
from benchkit.kernels.codes import Function
from benchkit.models import calls
from benchkit.runner.protocol import OVERTIME_NS
from tests.benches.test_net_streams import DETECTOR, lowered
from tests.runner.test_runner import doubling
from tests.support.running import ONCE, rig
from tests.support.streams import feed_of, save_detector

PERIOD = 0.05


def paced(evaluations, period=PERIOD):
    time_limits = replace(ONCE, paced_evaluations=evaluations)
    return {"time_limits": time_limits, "facts": {PERIOD_NS: round(period * 1e9)}}


@pytest.mark.parametrize("key", ["local", "cortex-a53", "cortex-a7", "wasm-simd128"])
def test_each_evaluation_waits_until_it_is_due(key, monkeypatch):
    monkeypatch.setattr(paced_benches, "Evaluation", evaluation := Mock(wraps=Evaluation))
    runner = rig(key)
    runner.check(program := doubling(runner).finish())  # The build must not count as waiting.
    started = time.monotonic()
    found = runner.check(program, **paced(8)).paced
    assert time.monotonic() - started >= len(found) * PERIOD
    assert 1 <= len(found) <= 8
    # An evaluation that started early would have a latency below its run time.
    assert all(0 < own <= each + 1e-9 for own, each in zip(found.own, found.latencies, strict=True))
    if key != "wasm-simd128":
        printed = [each.kwargs for each in evaluation.call_args_list]
        assert 0 < min(each["cpu_time"] for each in printed) < PERIOD
        assert not all(each["has_blocked"] for each in printed)


def test_an_engines_loop_tells_a_sleep_and_another_threads_work_from_its_own():
    def work():
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass

    def hand_over():
        (thread := threading.Thread(target=work)).start()
        thread.join()

    busy, asleep, helped = (
        pacing.run_paced(None, each, 1, 10**7, 5)
        for each in (work, lambda: time.sleep(0.002), hand_over)
    )
    assert min(each.cpu_ns for each in busy) >= 2 * 10**6
    assert min(each.blocks for each in busy) <= 0 < max(each.blocks for each in asleep)
    assert min(each.other_cpu_ns for each in helped) >= 10**6


def test_a_late_evaluation_delays_the_next_ones():
    found = rig("local").check(doubling(rig("local")), **paced(50, period=1e-9)).paced
    assert list(found.latencies) == sorted(found.latencies)
    assert len(found.wake_ups) == 1


@pytest.mark.parametrize("key", ["local", "cuda"])
def test_a_stream_runs_one_step_in_each_period_and_ends_its_pass(tmp_path, key):
    lines = *DETECTOR, "inputs.sr = 8000", "steps = 5"
    program = lowered(save_detector(tmp_path / "m.onnx"), *lines, key=key)
    assert len(rig(key).check(program, **paced(3, period=0.002)).paced) == 5


def test_an_output_that_goes_wrong_only_in_the_paced_evaluations_is_caught():
    program = rig("local").builder()
    count, one = program.input(np.zeros(1, np.float32)), program.input(np.ones(1, np.float32))
    calls.copy(program, total := calls.elementwise(program, Function.ADD, count, one), count)
    program.output(total, np.ones(1), 1e-4, 1)
    rig("local").check(program := program.finish())
    assert rig("local").run(program, **paced(3, period=0.001)).wrong_output


@pytest.mark.parametrize("engine", [OnnxRuntime, OpenVino])
def test_an_engine_carries_a_streams_state_from_period_to_period(tmp_path, monkeypatch, engine):
    for name, value in engine.environment.items():
        monkeypatch.setenv(name, value)
    path = save_detector(tmp_path / "m.onnx")
    feed = feed_of(path, *DETECTOR, "inputs.sr = 8000", "steps = 5")
    loaded = engine(Work(str(path), {}, 1, feed.steps, feed.state, {}))
    run = loaded.warm_up()
    expected = {name: each.copy() for name, each in loaded.outputs().items()}
    loaded.poison_outputs()
    assert len(pacing.run_paced(loaded, run, 5, 10**6, 7)) in (5, 10)
    for name, each in loaded.outputs().items():
        np.testing.assert_array_equal(each, expected[name])


@pytest.fixture
def run_with_times(monkeypatch):
    """Pace evaluations of these lengths on a made-up clock, whose every wake-up is 1 ns late."""
    now = [0]
    monkeypatch.setattr(pacing.time, "perf_counter_ns", lambda: now[0])
    monkeypatch.setattr(pacing, "bk_sleep_until", lambda due: now.__setitem__(0, due + 1))

    def run(lengths, period, evaluations):
        def evaluate():
            now[0] += next(lengths)

        return pacing.run_paced(None, evaluate, 1, period, evaluations)

    return run


def test_latency_counts_from_when_an_evaluation_was_due(run_with_times):
    found = run_with_times(iter([2, 24, 2, 2, 2]), period=10, evaluations=5)
    assert [each[:2] for each in found] == [(3, 2), (25, 24), (17, 2), (9, 2), (3, 2)]


def test_a_run_that_cannot_keep_up_is_cut_short(run_with_times):
    assert len(run_with_times(itertools.repeat(OVERTIME_NS // 2), period=10, evaluations=400)) == 3
