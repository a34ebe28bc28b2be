"""A repository whose data branch has every kind of run that the dashboard shows."""

import json
from dataclasses import replace
from datetime import datetime

from benchkit.common.git import Repository
from benchkit.results.latencies import Histogram
from benchkit.results.result import Metric, MetricBudget, Problem
from tests.support.counts import count_of, counted
from tests.support.engines import leg
from tests.support.history import branch_of, days_ago, nightly, noisy

NET, FORMER = "net.small.evaltime.pass", "net.tiny.evaltime.pass"
RATE, WIDER = "llm.llama_3_2_1B.tg128.cpu", "net.wider.evaltime.pass"
PACED, ENERGY = "net.vad.p99.pass", "net.vad.energy.pass"
SUSTAINED, AVERAGE = "command.vad.sum_at_end.pass", "command.vad.sum_on_average.pass"
MARKUP = '</script><img src=x onerror="document.title=1"><b>%{x}&amp;#?'
FORMULA = '=1+1,"two"'
NIGHTS, STEP = 40, 30  # the night of the step is 2026-12-16
CROWD = [f"z{n}" for n in range(9)]  # with these, there are more boards than colours


def commit_nights(checkout, nights):
    """Make two commits on the day before each night, and return all of them, oldest first."""
    commands = []
    for n in range(2 * nights):
        seconds = int(datetime.fromisoformat(days_ago(nights - n // 2, 12 + n % 2)).timestamp())
        parent = "from refs/heads/main^0\n" * (n == 0)
        commands.append(
            f"commit refs/heads/main\ncommitter test <test@example.invalid> {seconds} +0000\n"
            f"data <<END\nChange {n}\nEND\n{parent}\n"
        )
    Repository(checkout.root).run("fast-import", "--quiet", stdin="".join(commands).encode())
    return checkout.git("rev-list", "--reverse", f"-{2 * nights}", "main").split()


def seconds(value, workload="w", **labels):
    return Metric(value, "s", "lower", (), workload, labels)


def _small_net(night, level, **labels):
    value = noisy(NIGHTS, 0.004, level=level)[night] * (1.2 if night >= STEP else 1)
    return {NET if night >= 25 else FORMER: seconds(value, **labels)}


def _deployed(night):
    """Return the readings of a paced run that stalls from the step on, and of a sustained run."""
    stalls = 20 * (night >= STEP)
    histogram = Histogram.of([0.002] * 700 + [0.0023] * (300 - stalls) + [0.007] * stalls)
    trace = {"seconds": [200, 400, 600], "value": [0.01, 0.012, 0.015], "celsius": [50, None, 85]}
    sustained = {"duration": 600, "start": 0.01, "end": 0.015, "throttled_at": 300, "trace": trace}
    power = {"sensor": MARKUP, "watts": 5, "idle_watts": 2, "per": "evaluation"}
    return {
        "net.vad.p50.pass": seconds(0.002),
        PACED: seconds(0.007 if stalls else 0.0023),
        "net.vad.worst.pass": seconds(0.008, period=0.02, histogram=histogram.as_label()),
        SUSTAINED: seconds(0.015, sustained=sustained | {"mean": 0.012} if night else "no trace"),
        AVERAGE: seconds(0.012, duration=600),
        ENERGY: Metric(0.01, "J", "lower", (), "w", power),
    }


def _rock(night, commits):
    """Return a night of the board that has most benches. Its Linux kernel changes at the step."""
    where = [{"name": MARKUP, "base": 0.001, "head": 0.003, "detail": "Conv"}]
    pairs = {"base": 0.01, "head": 0.012, "base_commit": commits[2 * STEP], "where": where}
    pairs |= {"where_unit": "s", "culprit": MARKUP}
    is_last = night == NIGHTS - 1
    metrics = {
        **_small_net(night, 0.01, **{"ab": pairs} if night == STEP else {}),
        **_deployed(night),
        RATE: Metric(8 if night >= STEP else 10, "tok/s", "higher", (), "w"),
        WIDER: seconds(0.03, "wider") if night >= 33 else seconds(0.01),
        MARKUP: seconds(1.5 if is_last else 1),
        FORMULA: seconds(1.3 if night == 12 else 1),
        f"{NET}_onnxruntime": seconds(0.005),
        f"{NET}_cuda": seconds(0.0001),
        **{f"net.mobilenet_v2_{n}.evaltime.pass": seconds(1 + (night >= 20) / 10) for n in "123"},
        **{f"net.steady{n:02}.evaltime.pass": seconds(1) for n in range(50)},
        **({"net.gone.evaltime.pass": seconds(1)} if night < 36 else {}),
    }
    return _night(
        night,
        commits,
        "rock",
        metrics,
        board={"cpu": "A", "kernel": MARKUP if night >= STEP else "6.1"},
        settings={"manifest": "nets.toml"},
        failed=(Problem("net.big.pass", f"it ran out of memory {MARKUP}"),) * is_last,
        budgets=(MetricBudget("net.vad.pass", PACED, "<", 0.005, "s", "ms"),),
    )


def _night(night, commits, target, metrics, **changes):
    facts = {"target": target, "metrics": metrics, "board": {"cpu": "A"}, **changes}
    return nightly(0, NIGHTS - 1 - night, commits[2 * night + 1], **facts)


def _imported(days, value):
    facts = {"origin": "import", "mode": "external", "target": "paused", "board": {"id": "paused"}}
    return nightly(0, days, None, metrics={NET: seconds(value)}, **facts)


def _count(night, commits):
    added = 790_000 * (night >= 38)
    count = count_of(158_000_000 + added, vector=40_000_000 + added)
    return counted(count, NIGHTS - 1 - night, commits[2 * night + 1])


def _by_hand(task, metrics, hour=9, **changes):
    facts = {"target": "rock", "board": {"cpu": "A"}, "origin": "manual", **changes}
    return nightly(0, 1, None, task=task, metrics=metrics, started=days_ago(1, hour), **facts)


def _hardware(suffix, scale):
    labels = {"shape": "60x60x60", "dtype": f"f32{suffix}", "flops": 432_000, "pick": True}
    return {
        f"hwbench.peak.flops.f32{suffix}": Metric(8e9 * scale, "FLOP/s", "higher"),
        f"hwbench.memory.bandwidth.read{suffix}": Metric(2e9 * scale, "B/s", "higher"),
        f"hwbench.60x60x60.evaltime.f32{suffix}_k": seconds(
            108e-6 / scale, **labels, kernel=MARKUP
        ),
    }


def _ladder(*counts):
    name = "matmul.9x9x9.evaltime.f32"
    return {name: seconds(1)} | {f"{name}_t{n}": seconds(1.25 / n, threads=n) for n in counts}


def _engines(days):
    ours = [100 - 10 * days + n for n in (0, 1, -1, 0)]
    speeds = {"ours": ours, MARKUP: [50, 51, 49, 50], "liar": [900] * 4}
    return leg(speeds, wrong=["liar"], target="rock", board={"cpu": "A"}, started=days_ago(days))


def record_fleet(checkout):
    """Record the runs, and return the commits. Night n has measured the commit 2n + 1."""
    commits = commit_nights(checkout, NIGHTS)
    checkout.git("tag", "-a", "-m", "First", "v1", commits[2 * 12 + 1])
    checkout.git("tag", "v2", commits[2 * 35])
    checkout.write("manifests/renames.toml", '"net.tiny" = "net.small"')
    entry = f'date = 2026-12-18\nnames = ["net.small"]\nreason = {json.dumps(MARKUP)}\n'
    checkout.write("manifests/accepted/small.toml", entry + 'targets = ["pi"]')
    # As a nightly run leaves it: no bandwidths, and products close to the peak.
    near_peak = {name: e for name, e in _hardware("", 1).items() if "memory" not in name}
    near_peak["hwbench.peak.flops.f32"] = replace(near_peak["hwbench.peak.flops.f32"], value=4.1e9)
    branch_of(checkout).append_all(
        [
            *(_rock(n, commits) for n in range(NIGHTS)),
            *(_night(n, commits, "pi", _small_net(n, 0.5)) for n in range(20, NIGHTS - 4)),
            *(_night(n, commits, "pi", _small_net(n, 9), emulated=True) for n in range(25, NIGHTS)),
            *(_night(NIGHTS - 1, commits, each, _small_net(NIGHTS - 1, 1)) for each in CROWD),
            *(_count(n, commits) for n in range(32, NIGHTS)),
            *(_imported(days, 1) for days in range(400, 406)),
            *(_imported(days, 2.85) for days in range(6)),
            *map(_engines, (3, 2, 1)),
            _by_hand("hwbench", _hardware("", 1) | _hardware("_cuda", 100)),
            _by_hand("hwbench", {"hwbench.peak.flops.f32": Metric(1, "FLOP/s", "higher")}, 10),
            _by_hand("hwbench", _hardware("", 1), target="pi", emulated=True),
            _by_hand("hwbench", near_peak, target="z0"),
            _by_hand("bench", _ladder(2, 4)),
            _by_hand("bench", _ladder(2), 10),
        ]
    )
    return commits
