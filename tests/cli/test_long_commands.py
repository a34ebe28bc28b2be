"""Energy and sustained runs of command benches. The program sets what a stand-in sensor reads."""

import pytest

from tests.cli.test_commands import entry, suite
from tests.support.sensors import hwmon, write_sysfs

ENERGY = "command.x.energy.pass"


@pytest.fixture
def sysfs(checkout, tmp_path_factory):
    folder = write_sysfs(tmp_path_factory.mktemp("sys"), hwmon(0, "ina260", power1_input=2_000_000))
    settings = f'sysfs = "{folder}"\nenergy = {{ settle_seconds = 0.1, seconds = 0.5 }}'
    checkout.write("targets/local.local.toml", settings)
    return folder


def write_program(checkout, sysfs, body, watts=6):
    """Write a script that draws these watts. It fails in a folder that an earlier run has used."""
    sensor = f"{sysfs}/class/hwmon/hwmon0/power1_input"
    draw = f"printf {watts}000000 1<>'{sensor}'"
    checkout.write("t.sh", f"#!/bin/sh\nmkdir fresh || exit 9\n{draw}\nsleep 0.2\n{body}\n")


def test_a_program_and_a_harness_give_energy_and_a_trace(checkout, sysfs):
    write_program(checkout, sysfs, 'printf "done\\n$1"')
    common = {"files": ["t.sh"], "expect": "done"}
    suite(
        checkout,
        entry(run=["./t.sh"], budgets={"energy": "> 1 J"}, **common),
        entry("one", run=["./t.sh", "sum 2 ms/op"], duration="1 s", **common),
        entry("two", run=["./t.sh", "a 1 ms/op\\nb 2 ms/op"], **common),
        entry("own", run=["./t.sh", "energy 3"], **common),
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


def test_each_run_over_ssh_finds_its_folder_as_it_was_sent(checkout, server, tmp_path):
    checkout.write("a/b/input", "fresh")
    check = '[ "$(cat a/b/input) $(ls a)" = "fresh b" ] && echo right'
    every_third = f"echo >>{tmp_path}/runs; [ $(($(wc -l <{tmp_path}/runs) % 3)) != 0 ] ||"
    changes = {"write": "echo used >a/b/input", "remove": "rm a/b/input", "add": "touch a/new"}
    keys = {"files": ["a"], "expect": "right", "duration": "1 s"}
    runs = {name: ["sh", "-c", f"{check}; {every_third} {each}"] for name, each in changes.items()}
    suite(checkout, *(entry(name, run=run, **keys) for name, run in runs.items()))
    checkout.write("targets/x86-64.local.toml", "energy = false\nmax_load = 1000")
    checkout.bench("--target", "x86-64", *server.flags)
    assert {f"command.{e}.evaltime_at_end.pass" for e in changes} < {*checkout.runs()[0]["metrics"]}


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


def test_bisect_finds_the_commit_that_draws_more_power(checkout, sysfs):
    suite(checkout, entry(run=["./t.sh"], files=["t.sh"]))
    commits = []
    for watts in (4, 4, 6):
        write_program(checkout, sysfs, "echo sum 2 ms/op", watts)
        commits.append(checkout.commit())
    said = checkout.invoke("bisect", "--metric", ENERGY, "--good", commits[0], "--deadline", 1)
    assert f"The first commit with more energy is {commits[2][:10]}" in said.stdout
