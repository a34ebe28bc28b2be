"""Finding and reading power sensors, through a real shell. Every sensor is a stand-in."""

import os
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from benchkit.analysis.power import EnergyCounter
from benchkit.boards.cleanup_shell import CleanupShell
from benchkit.boards.local import local_board
from benchkit.boards.power import choice, meters
from benchkit.boards.power.choice import Meters
from benchkit.common.errors import BenchkitError, InputError
from benchkit.common.program_output import without_output
from benchkit.config.energy import EnergySettings
from benchkit.config.project import Project
from benchkit.config.target import load_target
from tests.support.nvidia import write_program
from tests.support.running import shipped
from tests.support.sensors import ORIN_NANO, PMIC, hwmon, ina3221, rapl, write_sysfs

AGX_ORIN = ina3221(
    1, {"VDD_GPU_SOC": (20000, 200), "VDD_CPU_CV": (20000, 100), "VIN_SYS_5V0": (5000, 600)}
) | ina3221(2, {"NC": (0, 0), "VDDQ_VDD2_1V8AO": (5000, 100)})
AGX_XAVIER = ina3221(1, dict.fromkeys(("GPU", "CPU", "SOC"), (19000, 100))) | ina3221(
    2, dict.fromkeys(("CV", "VDDRQ", "SYS5V"), (5000, 100))
)
PC = rapl(0, "package-0", 5_000_000) | rapl("0:0", "core") | rapl("0:1", "dram") | rapl(1, "psys")
PC |= rapl(0, "package-0", kind="intel-rapl-mmio") | hwmon(3, "amdgpu", power1_average=9_000_000)
TWO_MONITORS = hwmon(0, "ina226", power1_input=2_000_000) | hwmon(1, "ina226", power1_input=500_000)


@pytest.fixture
def meters_of(tmp_path, monkeypatch):
    """Return a function that gives the meters of a board with these files and settings."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(Meters, "_idle_watts", lambda _, meter: 1.0)
    monkeypatch.setattr(choice, "_PAUSES", (0,))
    board = local_board()

    def make(files=(), **settings):
        sysfs = str(write_sysfs(tmp_path / "sys", dict(files)))
        target = replace(shipped("local"), sysfs=sysfs, energy=EnergySettings(**settings))
        return Meters(board, shell, target)

    with closing(CleanupShell(board.open_shell(), board.clock)) as shell:
        yield make


@pytest.mark.parametrize(
    ("files", "name", "watts"),
    [
        (ina3221(1, ORIN_NANO), "ina3221 VDD_IN", 6),
        (AGX_ORIN, "ina3221 VDD_GPU_SOC+VDD_CPU_CV+VIN_SYS_5V0", 9),
        (AGX_XAVIER, "ina3221 GPU+CPU+SOC+CV+VDDRQ+SYS5V", 7.2),
        (AGX_ORIN | hwmon(3, "ina238", label="VIN", power1_input=21_000_000), "ina238 VIN", 21),
        (hwmon(0, "ina260", power1_input=3_250_000, in1_input=5000), "ina260/power1", 3.25),
        (hwmon(0, "power_meter", power1_average=80_000_000), "power_meter/power1", 80),
    ],
)
def test_the_rails_that_cover_a_board_are_added_once(meters_of, files, name, watts):
    meter = meters_of(files).for_bench()
    assert (meter.name, meter.read().watts) == (name, pytest.approx(watts))


def test_rapl_counts_each_package_without_its_parts(meters_of):
    found = meters_of(PC | rapl(2, "package-1", 7_000_000) | rapl("2:0", "core"))
    meter = found.for_bench()
    assert meter.name == "RAPL package-0+package-1"
    assert meter.read().counters == tuple(EnergyCounter(each, 262143.32885) for each in (5, 7))
    assert found.for_bench(on_device=True) is None
    assert found.for_bench(on_gpu=True) is None


def test_a_chip_with_a_counter_is_read_by_that_alone(meters_of):
    meter = meters_of(hwmon(0, "ina228", power1_input=1, energy1_input=4_000_000)).for_bench()
    assert meter.read()[1:] == (0, (EnergyCounter(4),))


@pytest.mark.parametrize(
    ("files", "why"),
    [
        ({}, None),
        (hwmon(0, "cpu_thermal", temp1_input=50000), None),
        (TWO_MONITORS, "from: ina226/power1, ina226/power1 #2"),
        (hwmon(0, "amdgpu", power1_average=9), "from: amdgpu/power1"),
        (hwmon(0, "power_meter", power1_average=9, power1_average_interval=300_000), "from: "),
        (rapl(0, "package-0", None), "only root may read RAPL"),
    ],
)
def test_a_board_whose_supply_is_unknown_has_no_meter(meters_of, files, why):
    found = meters_of(files)
    assert found.for_bench() is None
    assert why in found.why_unused() if why else found.why_unused() is None


def test_a_sensor_that_shows_no_power_is_no_sensor(meters_of, monkeypatch):
    found = meters_of(PC, settle_seconds=0, seconds=0.2)
    monkeypatch.undo()
    assert found.for_bench() is None
    assert found.why_unused() == "RAPL package-0 shows no power"


def test_named_rails_are_added_and_a_slow_chip_is_waited_for(meters_of):
    files = TWO_MONITORS | hwmon(1, "ina226", update_interval=1100)
    meter = meters_of(files, rails=("ina226/power1", "ina226/power1 #2")).for_bench()
    assert (meter.read().watts, meter.settle_seconds) == (2.5, 2.2)


@pytest.mark.parametrize(
    ("samples", "update_interval", "seconds"),
    [(1, 7, 0.5), (512, 1, 1.536), (512, 430, 0.86)],  # An old driver gives the last interval.
)
def test_an_ina3221_that_averages_is_waited_for(meters_of, samples, update_interval, seconds):
    files = ina3221(1, ORIN_NANO, samples=samples, update_interval=update_interval)
    assert meters_of(files).for_bench().settle_seconds == pytest.approx(seconds)


@pytest.mark.parametrize(
    ("files", "rails", "message"),
    [
        (ina3221(1, ORIN_NANO), ("VDD_SOC", "VDD_IN"), "VDD_SOC is a part of VDD_IN"),
        (AGX_ORIN, ("VIN_SYS_5V0", "VDDQ_VDD2_1V8AO"), "1V8AO is a part of VIN_SYS_5V0"),
        (PC, ("package-0", "core"), "core is a part of package-0"),
        (PC, ("psys", "dram"), "dram is a part of psys"),
        (PC, ("package0",), "no rail 'package0'. Did you mean 'package-0'"),
        ({}, ("VDD_IN",), "It has none that can be read"),
    ],
)
def test_rails_that_overlap_or_are_missing_are_refused(meters_of, files, rails, message):
    with pytest.raises(BenchkitError, match=message):
        meters_of(files, rails=rails).for_bench()


def test_a_rail_that_cannot_be_read_gives_no_reading_and_not_a_lower_one(meters_of, tmp_path):
    meter = meters_of(AGX_ORIN).for_bench()
    (tmp_path / "sys/class/hwmon/hwmon1/curr2_input").unlink()
    assert meter.read() is None


def test_a_raspberry_pi_5_adds_the_outputs_of_its_pmic(meters_of, tmp_path):
    write_program(tmp_path / "bin", "vcgencmd", f"echo '{PMIC.format(amperes=2)}'")
    meter = meters_of().for_bench()
    assert (meter.name, meter.read().watts) == ("Raspberry Pi PMIC", pytest.approx(3.25))
    write_program(tmp_path / "bin", "vcgencmd", """echo 'error=1 error_msg="Invalid command"'""")
    assert meters_of().for_bench() is None


@pytest.mark.parametrize(("printed", "watts"), [("71.25", 71.25), ("[N/A]", None)])
def test_a_card_is_read_by_nvml_and_a_jetsons_gpu_by_the_module(
    meters_of, tmp_path, printed, watts
):
    script = f'case "$*" in "-i GPU-1 "*nounits*=power.draw) echo "{printed}";; esac'
    smi, found = write_program(tmp_path, "nvidia-smi", script), meters_of(ina3221(1, ORIN_NANO))
    found.gpu = SimpleNamespace(smi=str(smi), card=SimpleNamespace(handle="GPU-1"), capability=89)
    meter = found.for_bench(on_gpu=True)
    assert (meter and meter.read().watts) == watts
    found.gpu.capability = 87
    assert found.for_bench(on_gpu=True).name == "ina3221 VDD_IN"


@pytest.mark.parametrize("key", ["command", "board_command"])
@pytest.mark.parametrize(
    ("command", "unit", "values"),
    [
        ("echo 5.25", "W", (5.25, ())),
        ("echo \"it's ready\"; printf '5250 mW\\r\\n' # a remark", "W", (5.25, ())),
        ("printf 5250000", "uW", (5.25, ())),
        ("echo 0.5Wh", "W", (0, (EnergyCounter(1800),))),
    ],
)
def test_a_command_prints_a_power_or_an_energy(meters_of, key, command, unit, values):
    meter = meters_of(ina3221(1, ORIN_NANO), unit=unit, **{key: command}).for_bench(on_gpu=True)
    assert (meter.name, meter.read()[1:]) == ("command", values)


@pytest.mark.parametrize("key", ["command", "board_command"])
def test_a_command_may_fail_at_first_and_may_log_to_stderr(meters_of, tmp_path, key):
    command = f"mkdir '{tmp_path}/opened' && exit 1; echo 5; echo 7 >&2"
    assert meters_of(**{key: command}).for_bench().read().watts == 5


@pytest.mark.parametrize("key", ["command", "board_command"])
@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("echo hunter2", "hunter2"),
        ("echo 5,2", "5,2"),
        ("echo 5 V", "5 V"),
        ("echo nan", "nan"),
        ("echo 5; exit 3", "ended with status 3"),
        ("echo 5; exec sleep 60", "took over 1 s"),
        ("echo '", "ended with status 2"),
        ("echo no such port >&2; exit 1", "no such port"),
        ("echo the meter is off >&2", "the meter is off"),
    ],
)
def test_a_command_with_no_reading_is_an_error_whose_output_is_not_stored(
    meters_of, monkeypatch, key, command, shown
):
    if "sleep" in command:
        monkeypatch.setattr(meters, "COMMAND_SECONDS", 1)
    with pytest.raises(BenchkitError, match="energy: the sensor gave no reading") as raised:
        meters_of(**{key: command}).for_bench()
    assert shown in str(raised.value)
    assert shown not in without_output(str(raised.value))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('energy = "rapl"', "energy: write `energy = false`, or a table"),
        ('energy.rail = ["a"]', "energy.rail: unknown key. Did you mean 'rails'"),
        ("energy.rails = []", "give at least one"),
        ('energy = { rails = ["a"], command = "b" }', "`rails` chooses a sensor too"),
        ('energy.unit = "mW"', "describes a command"),
        ('energy = { command = "a", unit = "MW" }', "'MW' is not known"),
        ('energy.command = "a\\nb"', "has several lines"),
        ("energy.seconds = 0", "out of range"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, text, message):
    write_sysfs(tmp_path, {"targets/local.toml": text})
    with pytest.raises(InputError, match=f"local.toml: .*{message}"):
        load_target(Project(tmp_path), "local")
