"""Energy and sustained runs of command benches, with a stand-in sensor that reads 6 W."""

from dataclasses import replace

import pytest

from benchkit.benches.sampling import take_sample
from benchkit.boards.power.choice import Meters
from benchkit.measure.sample import NATIVE, Energy, LongRun
from benchkit.results.long_runs import Power
from benchkit.run import long_pairs
from benchkit.run.suite import SuiteExperiment
from tests.cli.test_commands import entry, suite
from tests.support.cli import run_task
from tests.support.sensors import hwmon, write_sysfs

ENERGY = "command.x.energy.pass"


@pytest.fixture
def sysfs(checkout, tmp_path_factory):
    folder = write_sysfs(tmp_path_factory.mktemp("sys"), hwmon(0, "ina260", power1_input=6_000_000))
    settings = f'sysfs = "{folder}"\nenergy = {{ settle_seconds = 0, seconds = 0.6 }}'
    checkout.write("targets/local.local.toml", settings)
    return folder


def test_a_program_and_a_harness_give_energy_and_a_trace(checkout, sysfs):
    checkout.write("t.sh", '#!/bin/sh\nmkdir fresh || exit 9\nsleep 0.1\nprintf "done\\n$1"')
    common = {"files": ["t.sh"], "expect": "done"}
    suite(
        checkout,
        entry(run=["./t.sh"], budgets={"energy": "> 0.5 J"}, **common),
        entry("one", run=["./t.sh", "sum 2 ms/op"], duration="1 s", **common),
        entry("two", run=["./t.sh", "a 1 ms/op\\nb 2 ms/op"], **common),
        entry("own", run=["./t.sh", "energy 3\\npeak_temperature 40"], **common),
    )
    said = checkout.bench()
    metrics = checkout.runs()[0]["metrics"]
    assert metrics[ENERGY]["labels"]["idle_watts"] == 6
    wall = metrics["command.x.evaltime.pass"]["value"]
    assert metrics[ENERGY]["value"] == pytest.approx(6 * wall)
    assert "1 budget met" in said.stdout
    assert metrics["command.one.energy.pass"]["value"] == pytest.approx(6 * 0.002)
    for moment in ("at_end", "on_average"):
        found = metrics[f"command.one.sum_{moment}.pass"]
        assert (found["value"], found["unit"]) == (pytest.approx(0.002), "s")
    assert "command.one.sum.pass, sustained for 1 s" in said.stdout
    assert "command.two.energy.pass" not in metrics
    assert "command.two.pass gets no energy" in said.stderr
    assert metrics["command.own.energy.pass"]["value"] == 3
    assert metrics["command.own.peak_temperature.pass"]["value"] == 40


@pytest.fixture
def found_sensor(checkout, sysfs, monkeypatch, tmp_path):
    """Have tasks run in this process, on a target that has a sensor but no key `energy`."""
    checkout.write("targets/local.local.toml", f'sysfs = "{sysfs}"\nmax_load = 1000')
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setattr(Meters, "_idle_watts", lambda *_: 2.0)
    monkeypatch.chdir(checkout.root)


def test_a_command_is_not_repeated_for_a_sensor_that_nobody_asked_for(
    checkout, found_sensor, monkeypatch
):
    suite(checkout, entry(run=["true"]), entry("asks", run=["true"], energy=True))
    repeated = []
    monkeypatch.setattr(SuiteExperiment, "run_long", lambda _, e: repeated.append(str(e.name)))
    assert run_task("bench", samples=1) == 0
    assert repeated == ["command.asks.pass"]


def test_every_run_is_checked_and_a_dead_meter_does_not_end_the_run(checkout, tmp_path):
    checkout.write("targets/local.local.toml", 'energy.board_command = "echo no port >&2; false"')
    # The third run is the second of the long run.
    script = f"echo >>{tmp_path}/runs; [ $(wc -l <{tmp_path}/runs) -eq 3 ] || echo right"
    suite(checkout, entry(run=["sh", "-c", script], expect="right", duration="60 s"))
    said = checkout.bench(status=3)
    assert "| no port" in said.stderr
    assert "FAILED command.x.pass: wrong output" in said.stdout
    assert "FAILED energy: local.local.toml: energy: the sensor gave no reading" in said.stdout
    assert "cut short" not in said.stdout


def test_bisect_finds_the_commit_that_draws_more_power(checkout, found_sensor, monkeypatch, capsys):
    def long_run(deployment, bench, *_, **__):
        watts = int(bench.files["t.sh"].path.read_text()[-1])
        energy = Energy(watts * 0.002, Power("stand-in", watts, 2, "evaluation"))
        return replace(take_sample(deployment, bench, NATIVE), long_run=LongRun({"energy": energy}))

    monkeypatch.setattr(long_pairs, "take_long_run", long_run)
    suite(checkout, entry(run=["./t.sh"], files=["t.sh"]))
    commits = []
    for watts in (4, 4, 6):
        checkout.write("t.sh", f"#!/bin/sh\necho sum 2 ms/op # watts: {watts}")
        commits.append(checkout.commit())
    assert run_task("bisect", metric=ENERGY, good=commits[0], deadline=1) == 0
    assert f"The first commit with more energy is {commits[2][:10]}" in capsys.readouterr().out
