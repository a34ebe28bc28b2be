from dataclasses import replace

import pytest

from benchkit.boards.board import Survey
from benchkit.boards.probe import describe
from benchkit.errors import InputError
from tests.support.running import shipped

CPUS = "/sys/devices/system/cpu"


def big_little(allowed="0-7"):
    parts = ["0xd05"] * 4 + ["0xd0b"] * 4
    cpuinfo = "".join(
        f"processor\t: {n}\nCPU implementer\t: 0x41\nCPU part\t: {p}\n\n"
        for n, p in enumerate(parts)
    )
    files = {f"{CPUS}/cpu{n}/cpu_capacity": "414\n" if n < 4 else "1024\n" for n in range(8)}
    files |= {
        "/proc/cpuinfo": cpuinfo + "Serial\t\t: 1234abcd\n",
        "/proc/meminfo": "MemTotal:  4000 kB\n",
        "/proc/self/status": f"Cpus_allowed_list:\t{allowed}\n",
        "/proc/device-tree/model": "Radxa ROCK 5B\0",
        f"{CPUS}/cpu3/cpufreq/scaling_governor": "ondemand\n",
    }
    return Survey("Linux", "6.1.0", "aarch64", files)


def test_the_targets_own_kind_of_core_is_chosen_and_described():
    found = describe(big_little(), shipped("cortex-a55"))
    assert found.cores == (3, 2, 1, 0)
    assert found.facts == {
        "cpu": "Cortex-A55",
        "model": "Radxa ROCK 5B",
        "machine": "aarch64",
        "system": "Linux",
        "kernel": "6.1.0",
        "cores": 8,
        "memory_bytes": 4096000,
        "governor": "ondemand",
        "physical_cores": 8,
    }


def test_otherwise_the_fastest_allowed_core_is_chosen():
    found = describe(big_little("0,2-5"), shipped("jetson-orin-nx"))
    assert (found.cores[0], found.facts["cpu"]) == (5, "Cortex-A76")


def test_a_configured_core_and_id_win_but_the_core_must_exist():
    found = describe(big_little(), replace(shipped("cortex-a55"), core=6, board_id="shelf-2"))
    assert (found.cores[0], found.facts["id"]) == (6, "shelf-2")
    with pytest.raises(InputError, match="not 9"):
        describe(big_little(), replace(shipped("cortex-a55"), core=9))


@pytest.mark.parametrize(
    ("cpuinfo", "cpu"),
    [
        (
            "Processor : ARMv7\nprocessor : 0\n\nprocessor : 1\n\n"
            "CPU implementer : 0x41\nCPU part : 0xc09\n",
            "Cortex-A9",
        ),
        ("processor : 0\nisa : rv64imafdcv\nuarch : ky,x60\n", "ky,x60"),
        ("processor : 0\nCPU implementer : 0x51\nCPU part : 0x801\n", "Arm 0x51 0x801"),
        ("", "some64"),
    ],
)
def test_other_kinds_of_cpuinfo_name_the_cpu(cpuinfo, cpu):
    survey = Survey("Linux", "3.0", "some64", {"/proc/cpuinfo": cpuinfo})
    assert describe(survey, shipped("cortex-a9")).facts["cpu"] == cpu


def test_threads_take_every_physical_core_before_any_sibling():
    survey = big_little("4-7")
    survey.files.update(
        {f"{CPUS}/cpu{n}/topology/thread_siblings_list": f"{n & 6}-{n | 1}" for n in range(8)}
    )
    found = describe(survey, shipped("jetson-orin-nx"))
    assert (found.cores, found.physical_cores) == ((7, 5, 6, 4), 2)
