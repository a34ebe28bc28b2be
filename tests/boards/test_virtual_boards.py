"""Every task on a real kernel, with BusyBox and dropbear, and with the shipped targets as they are.

No time is asserted here, as a virtual board's times mean nothing.
"""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest

from tests.support.board_images import PYTHON_FOLDER
from tests.support.cli import SOURCE, TINY, TINY_TIME
from tests.support.llms import Tiny
from tests.support.manifests import command_entry
from tests.support.nets import net_entry, save_encoder
from tests.support.profiled import PROGRAM, read_folded, work_entry
from tests.support.sensors import PMIC
from tests.support.tools import wait_until
from tests.support.virtual_boards import A7, A53, A53_WITH_PYTHON, ALIAS, RV2, booted

# The first to run may wait for a board that another worker has, and for a cold build.
pytestmark = pytest.mark.timeout(1500)

UNTIL_DECIDED = "--resolution", 100, "--deadline", 600
FILES = "~/.cache/benchkit/files"
COUNT_CORES = r"""
#define _GNU_SOURCE
#include <sched.h>
#include <stdio.h>
int main(void) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    printf("cores %d\n", CPU_COUNT(&cores));
}
"""
EVERY_KIND = """
[[bench]]
kind = "matmul"
shapes = ["37,101,53"]
threads = [0]

[[bench]]
kind = "llm"
name = "tiny"
model = "tiny.gguf"
pp = 8
tg = 4

[[bench]]
kind = "kernel"
name = "saxpy"
file = "saxpy.py"
params = { n = [1000] }

[[bench]]
kind = "command"
name = "c"
build = "{cc} -O2 cores.c -o {out}/cores"
run = ["./cores"]
threads = [0]
"""


def command(name, *run, **keys):
    return command_entry(name, run=run, **keys)


def on(*models):
    return pytest.mark.parametrize("board", models, ids=lambda each: each.target, indirect=True)


@pytest.fixture
def board(request, tmp_path_factory, monkeypatch):
    monkeypatch.delenv("BENCHKIT_LOCK")
    with booted(request.param, tmp_path_factory.mktemp("board")) as running:
        yield running


def disturbances(run):
    labels = {name: each.get("labels", {}) for name, each in run["metrics"].items()}
    return {
        name: each["disturbed_samples"]
        for name, each in labels.items()
        if "disturbed_samples" in each
    }


def leftovers(board):
    """Return the board's processes that are not the kernel's or its own services."""
    lines = board.shell("ps -o args").splitlines()[1:]
    return [each for each in lines if not re.match(r"\[|init$|dropbear |.*ps -o args$", each)]


@on(A53, A7, RV2)
def test_every_kind_of_bench_is_recorded_with_the_right_cores_memory_and_conditions(
    checkout, board
):
    save_encoder(checkout.root / "m.onnx")
    Tiny().write(checkout.root / "tiny.gguf")
    checkout.write("saxpy.py", (SOURCE / "benchkit/scaffold/templates/saxpy.py.in").read_text())
    checkout.write("cores.c", COUNT_CORES)
    net = net_entry("m.onnx", name="small") + "dims = { length = 9 }\n"
    checkout.write("manifests/default.toml", EVERY_KIND + net)
    checkout.invoke("bench", "--samples", 2, *board.flags)

    (run,), cores = checkout.runs(), board.model.cores
    metrics, facts = run["metrics"], run["board"]
    assert (run["complete"], run["emulated"], run["failed"], run["skipped"]) == (
        True,
        False,
        [],
        [],
    )
    assert {name.partition(".")[0] for name in metrics} >= {"net", "llm", "kernel", "command"}
    assert (facts["cores"], facts["physical_cores"], facts["pinned_core"]) == (
        cores,
        cores,
        cores - 1,
    )
    assert facts["kernels"] == {A53: "neon64", A7: "neon32", RV2: "rvv256"}[board.model]
    assert metrics["matmul.37x101x53.evaltime.f32_mt"]["labels"]["threads"] == cores
    assert [metrics[f"command.c.cores.{each}"]["value"] for each in ("pass", "pass_mt")] == [
        1,
        cores,
    ]

    total = int(re.search(r"MemTotal: +(\d+)", board.shell("cat /proc/meminfo"))[1]) * 1024
    assert facts["memory_bytes"] == total
    operands = 4 * (37 * 101 + 101 * 53 + 37 * 53)
    assert operands <= metrics["matmul.37x101x53.rsz_at_model_ready.f32"]["value"] < 20e6
    assert disturbances(run) == {}
    assert leftovers(board) == []


@on(A53, A7, RV2)
def test_a_newcomer_goes_from_init_to_a_nightly_that_cleans_up(checkout, board):
    reach = "--ssh-config", board.config
    checkout.invoke("init", "--host", ALIAS, "--name", "shelf", *reach)
    made = tomllib.loads((checkout.root / "targets/shelf.toml").read_text())
    shipped = tomllib.loads((SOURCE / f"targets/{board.model.target}.toml").read_text())
    for key in ("triple", "cpu", "kernels"):
        assert made.get(key) == shipped.get(key)
    checkout.commit()

    report = checkout.invoke("doctor", "--target", "shelf", *reach).stdout
    assert "a matmul is right" in report
    assert not re.search("warning|FAULT", report), report

    night = checkout.invoke(
        "nightly", "--samples", 1, "--no-hwbench", "--cleanup", *reach, status=3
    )
    assert "Nothing was compared, so this is not a pass\n1 of 1 boards ran" in night.stdout
    (run,) = checkout.runs()
    assert (run["origin"], run["target"], run["complete"]) == ("nightly", "shelf", True)
    assert TINY_TIME in run["metrics"]
    assert board.shell("ls -A /tmp ~/.cache | grep benchkit; true") == ""


@on(A53, A7, RV2)
def test_an_unprivileged_user_gets_a_profile_where_perf_events_are_refused(checkout, board):
    board.shell(
        "echo 3 >/proc/sys/kernel/perf_event_paranoid; chmod 755 / /etc; chmod 644 /etc/passwd; "
        "echo 'me:x:1000:1000::/me:/bin/sh' >>/etc/passwd; cp -r /root /me; chown -R 1000 /me"
    )
    checkout.write("work.c", PROGRAM)
    script = "./work system && sleep 0.5 && ./work thread >said && cat said"
    entry = work_entry("thread").replace('["./work", "thread"]', f'["sh", "-c", "{script}"]')
    checkout.write("manifests/default.toml", entry + 'collect = ["said"]\n')
    flags = [f"me@{ALIAS}" if each == ALIAS else each for each in board.flags]
    checkout.invoke("profile", "--bench", "work", "--output", "out", *flags)
    stem = checkout.root / f"out/{board.model.target}.command.work.pass"
    graph = read_folded(Path(f"{stem}.folded"))
    large = [stack for stack, cost in graph.items() if cost > sum(graph.values()) / 100]
    assert ("compute", "outer", "heavy") in {stack[-3:] for stack in large}
    assert "[waiting]" in {stack[-1] for stack in large}
    assert [stack for stack in large if stack[-1] == "[Linux kernel]" and "mmap" in stack[-2]]
    assert Path(f"{stem}.files/said").read_text() == "done\n"
    assert leftovers(board) == []


@on(A53, A7)
def test_ab_pairs_the_runner_and_finds_a_slower_command(checkout, board):
    checkout.write("manifests/default.toml", TINY + command("wait", "./wait.sh", files=["wait.sh"]))
    checkout.write("wait.sh", "#!/bin/sh\ntrue\n")
    checkout.commit()
    checkout.write("wait.sh", "#!/bin/sh\nsleep 0.5\n")
    checkout.invoke(
        "ab", "--base", "HEAD", *UNTIL_DECIDED, "--output", "out", *board.flags, status=3
    )
    metrics = json.loads((checkout.root / f"out/{board.model.target}.ab.json").read_text())[
        "metrics"
    ]
    assert metrics["command.wait.evaltime.pass"]["labels"]["ab"]["status"] == "regressed"
    assert metrics[TINY_TIME]["labels"]["ab"]["pairs"] > 1
    assert leftovers(board) == []


SPINS = """
#include <stdio.h>
int main(void) {
    for (volatile int n = 0; n < 4000000; n++) {}
    puts("done");
}
"""


@on(A53, A7, RV2)
def test_commands_take_turns_and_hardware_counters_are_recorded(checkout, board):
    build = "{cc} -O2 spin.c -o {out}/spin"
    checkout.write("manifests/default.toml", TINY + command("spin", "./spin", build=build))
    checkout.write("spin.c", SPINS)
    checkout.commit()
    checkout.invoke("bench", "--samples", 1, *board.flags)
    metrics = checkout.runs()[0]["metrics"]
    # qemu's Cortex-A53 counts cycles, and no other event.
    for name in (TINY_TIME, "command.spin.evaltime.pass"):
        counters = metrics[name]["labels"].get("counters", {})
        if board.model is A53:
            assert list(counters) == ["cycles"]
            assert counters["cycles"] > 1000
        elif board.model is A7:  # qemu tells Linux of no counters on a 32-bit core.
            assert "armv" not in board.shell("ls /sys/bus/event_source/devices")
            assert counters == {}

    checkout.write("spin.c", SPINS.replace("4000000", "20000000"))
    flags = ("--filter", "spin", "--output", "out", *board.flags)
    done = checkout.invoke("ab", "--base", "HEAD", *UNTIL_DECIDED, *flags, status=3)
    assert "twice at once" not in done.stderr
    result = json.loads((checkout.root / f"out/{board.model.target}.ab.json").read_text())
    label = result["metrics"]["command.spin.evaltime.pass"]["labels"]["ab"]
    assert (label["status"], label["where"][0]["name"]) == ("regressed", "main")
    assert leftovers(board) == []


@on(A53, A7)
def test_load_disturbs_only_where_no_core_is_spare_and_heat_no_sustained_run(checkout, board):
    checkout.write("manifests/default.toml", TINY + "threads = [0]\n")
    rival = board.shell("setsid yes </dev/null >/dev/null 2>&1 & sleep 1; pidof yes").strip()
    checkout.bench(*board.flags)
    spoiled = [f"{TINY_TIME}_mt", *[TINY_TIME] * (board.model.cores == 1)]
    assert disturbances(checkout.runs()[0]) == {
        each: {"0": "load (1 other task)"} for each in spoiled
    }
    if board.model.cores > 1:
        board.shell(f"taskset -p 2 {rival}")
        checkout.bench(*board.flags)
        assert "pinned to the same cores" in disturbances(checkout.runs()[1])[TINY_TIME]["0"]
        board.shell(f"kill {rival}")
        check_sustained_run(checkout, board)


# The firmware of a Raspberry Pi 5 that gets hot once it is read while a bench runs.
VCGENCMD = f"""#!/bin/sh
for file in ~/.cache/benchkit/running-*; do [ -s $file ] && : >/hot; done
amperes=2 flags=0x0
[ -e /hot ] && amperes=5 flags=0x40004 && echo 86000 >/sys/class/thermal/thermal_zone0/temp
[ $1 = get_throttled ] && echo throttled=$flags || echo "{PMIC.format(amperes="$amperes")}"
"""


def check_sustained_run(checkout, board):
    board.shell(
        "mount -t tmpfs none /sys/class; mkdir -p /sys/class/thermal/thermal_zone0; "
        "cd /sys/class/thermal/thermal_zone0; echo cpu-thermal >type; echo 50000 >temp; "
        f"printf %s {shlex.quote(VCGENCMD)} >/bin/vcgencmd; chmod +x /bin/vcgencmd"
    )
    checkout.write("manifests/default.toml", TINY + 'duration = "10 s"\n')
    assert "throttling began after" in checkout.bench(*board.flags).stdout
    metrics = (run := checkout.runs()[-1])["metrics"]
    course = metrics["matmul.13x17x19.evaltime_at_end.f32"]["labels"]["sustained"]
    assert course["throttled_at"] < course["trace"]["seconds"][-1]
    assert metrics["matmul.13x17x19.peak_temperature.f32"]["value"] == 86
    power = metrics["matmul.13x17x19.energy.f32"]["labels"]
    assert (power["sensor"], power["idle_watts"]) == ("Raspberry Pi PMIC", pytest.approx(3.25))
    assert 3.25 < power["watts"] <= 5.65  # The first reading may be from just before the run.
    assert (disturbances(run), leftovers(board)) == ({}, [])


@on(A7)
def test_busybox_applets_run_and_their_children_do_not_outlive_them(checkout, board):
    suite = [
        command("sh", "sh", "-c", "setsid sleep 999 & echo started", expect="started"),
        command("echo", "echo", "answer 42", duration="1 s"),
        command("printf", "printf", "answer 43\\n"),
        command("true", "true"),
    ]
    checkout.write("manifests/default.toml", "".join(suite))
    checkout.bench(*board.flags)
    metrics = checkout.runs()[0]["metrics"]
    assert [metrics[f"command.{each}.answer.pass"]["value"] for each in ("echo", "printf")] == [
        42,
        43,
    ]
    assert {"command.sh.evaltime.pass", "command.true.evaltime.pass"} <= set(metrics)
    assert "command.echo.evaltime_at_end.pass" in metrics
    assert leftovers(board) == []


@on(A7)
def test_uploads_that_were_cut_or_changed_are_sent_again(checkout, board):
    checkout.write("small.txt", "a" * 1000)
    checkout.write("large.txt", "a" * 17_000_000)
    script = 'echo "size $(cat small.txt large.txt | wc -c)"; head -c 1 large.txt | grep a'
    suite = command("read", "sh", "-c", script, files=["small.txt", "large.txt"])
    checkout.write("manifests/default.toml", suite)
    checkout.bench(*board.flags)
    board.shell(
        f"cd {FILES}; true >$(find . -size 1000c); "
        "echo b | dd of=$(find . -size 17000000c) conv=notrunc 2>/dev/null"
    )
    assert "replacing 2 damaged files" in checkout.bench(*board.flags).stderr
    # Were the large file hashed again, this would fail the run.
    board.shell(
        "rm /bin/sha256sum; printf '#!/bin/sh\\nhead -c 1000000 | busybox sha256sum\\n' "
        ">/usr-sha; chmod +x /usr-sha; mv /usr-sha /bin/sha256sum"
    )
    assert "nothing to upload" in checkout.bench(*board.flags).stderr
    sizes = [run["metrics"]["command.read.size.pass"]["value"] for run in checkout.runs()]
    assert sizes == [17_001_000] * 3


def test_an_isolated_core_is_used_only_when_it_is_asked_for(checkout, tmp_path_factory):
    where = command("where", "sh", "-c", "echo core $(cut -d ' ' -f 39 /proc/self/stat)")
    checkout.write("manifests/default.toml", TINY + where)
    with booted(A53, tmp_path_factory.mktemp("board"), "isolcpus=1") as board:
        checkout.bench(*board.flags)
        checkout.write("targets/cortex-a53.local.toml", "core = 1")
        checkout.bench(*board.flags)
    for core, run in enumerate(checkout.runs()):
        assert run["board"]["pinned_core"] == core
        assert run["metrics"]["command.where.core.pass"]["value"] == core
    assert core == 1


@on(A53)
def test_a_bench_that_takes_all_the_memory_fails_alone(checkout, board):
    greedy = command("greedy", "dd", "if=/dev/zero", "of=/dev/null", "bs=440M", "count=1")
    checkout.write("manifests/default.toml", greedy + TINY)
    # A service that is larger than the bench can grow, and that the kernel would choose first.
    board.shell(
        "setsid sh -c 'dd if=/dev/zero bs=260M count=1 | sleep 999' >/dev/null 2>&1 </dev/null &"
    )
    assert wait_until(lambda: int(board.shell("free -m").split()[8]) > 250, 60)
    checkout.bench(*board.flags, status=1)
    (run,) = checkout.runs()
    ((name, reason),) = [(each["name"], each["reason"]) for each in run["failed"]]
    assert (name, run["complete"], TINY_TIME in run["metrics"]) == (
        "command.greedy.pass",
        True,
        True,
    )
    assert "lack of memory" in reason
    assert board.shell("pidof dd").strip(), "the service was killed"


@on(A7)
def test_a_reset_keeps_the_finished_samples_and_the_run_resumes(checkout, board):
    stalls = command("stall", "sh", "-c", "[ ! -e /stall ] || sleep 999")
    checkout.write("manifests/default.toml", TINY + stalls)
    checkout.commit()
    board.shell("touch /stall")
    with checkout.start("bench", "--samples", 1, *board.flags) as process:
        assert wait_until(lambda: "sleep 999" in leftovers(board), 600)
        board.reset()
        output = process.communicate()[1]
    assert (process.returncode, "lost the link" in output, "Traceback" in output) == (
        1,
        True,
        False,
    )
    board.wait_until_ready()
    assert "resuming, with 1 sample" in checkout.bench("--resume", *board.flags).stderr
    cut, resumed = checkout.runs()
    assert (cut["complete"], resumed["complete"], resumed["failed"]) == (False, True, [])
    assert cut["metrics"][TINY_TIME] == resumed["metrics"][TINY_TIME]


@on(A53_WITH_PYTHON)
def test_onnx_runtime_is_sent_to_a_board_that_has_only_python(board, checkout, monkeypatch):
    monkeypatch.setenv("PIP_FIND_LINKS", str(PYTHON_FOLDER / "wheels"))
    save_encoder(checkout.root / "encoder.onnx")
    lines = "dims = { length = 5 }", 'runtimes = ["onnxruntime"]', "threads = [2]"
    checkout.write("manifests/default.toml", net_entry("encoder.onnx", *lines))
    checkout.bench(*board.flags, "--filter", "_t2")
    (run,) = checkout.runs()
    labels = run["metrics"]["net.encoder.evaltime.pass_onnxruntime_t2"]["labels"]
    assert labels["engine"] == f"onnxruntime {run['tools']['onnxruntime']}"
    assert (labels["threads"], labels["oversubscribed"]) == (2, False)
    assert run["metrics"]["net.encoder.peak_memory.pass_onnxruntime_t2"]["value"] > 10**6
