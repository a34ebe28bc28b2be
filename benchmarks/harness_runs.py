"""Records repeated runs of real benchmark tools, for `two_files.py` to score.

    python -m benchmarks.harness_runs FOLDER [--rounds 10] [--builds FOLDER]

Each round runs each tool once for each amount of work. Every tool but hyperfine has a short and a
long benchmark. The samples are shorter than the tools' defaults, except for Catch2's. It needs
llama-bench, cargo, and Debian's golang-go, g++, catch2, libbenchmark-dev, librust-criterion-dev and
hyperfine.
"""

import argparse
import itertools
import os
import resource
import subprocess
import time
from pathlib import Path

from tests.support.llms import Tiny

WORKS = (100, 120, 200)  # in percent
_QUIET_SHARE = 0.93  # a run counts as quiet if it had a core for this share of its time
_SPIN = """#include <cstdlib>
static const int work = atoi(getenv("WORK"));
__attribute__((noinline)) static unsigned long spin(long n) {
    unsigned long s = 1;
    for (long i = 0; i < n * work; i++) { s = s * s + i; asm volatile("" : "+r"(s)); }
    return s;
}
"""
_SOURCES = {
    "catch2.cpp": f"""{_SPIN}#define CATCH_CONFIG_MAIN
#define CATCH_CONFIG_ENABLE_BENCHMARKING
#include <catch2/catch.hpp>
TEST_CASE("spin") {{
    BENCHMARK("short") {{ return spin(20); }};
    BENCHMARK("long") {{ return spin(4000); }};
}}
""",
    "google.cpp": f"""{_SPIN}#include <benchmark/benchmark.h>
static void BM_spin(benchmark::State& state) {{
    for (auto _ : state) benchmark::DoNotOptimize(spin(state.range(0)));
}}
BENCHMARK(BM_spin)->Arg(20)->Arg(4000);
BENCHMARK_MAIN();
""",
    "plain.cpp": f"{_SPIN}int main() {{ return spin(100000) == 7; }}\n",
    "go.mod": "module spin\n",
    "spin_test.go": """package spin
import ("os"; "strconv"; "testing")
var work, _ = strconv.Atoi(os.Getenv("WORK"))
var kept int
func spin(b *testing.B, n int) {
    for k := 0; k < b.N; k++ { s := 1; for i := 0; i < n*work; i++ { s = s*s + i }; kept = s }
}
func BenchmarkShort(b *testing.B) { spin(b, 20) }
func BenchmarkLong(b *testing.B) { spin(b, 4000) }
""",
    "Cargo.toml": """[package]
name = "spin"
version = "0.1.0"
edition = "2021"
[dependencies]
criterion = "0.3"
[[bin]]
name = "criterion"
path = "spin.rs"
[profile.dev.package.spin]
opt-level = 2
overflow-checks = false
[profile.dev]
debug = false
""",
    "debian.toml": """source.crates-io.replace-with = "debian"
source.debian.directory = "/usr/share/cargo/registry"
""",
    "spin.rs": """use criterion::{black_box, criterion_group, criterion_main, Criterion};
use std::time::Duration;
fn spin(c: &mut Criterion) {
    let work: u64 = std::env::var("WORK").unwrap().parse().unwrap();
    let mut group = c.benchmark_group("spin");
    group.warm_up_time(Duration::from_millis(50)).measurement_time(Duration::from_millis(250));
    group.sample_size(30).nresamples(1001);
    for (name, n) in [("short", 20), ("long", 1000)] {
        let once = || (0..black_box(n * work)).fold(1u64, |s, i| s * s + i);
        group.bench_function(name, |b| b.iter(once));
    }
}
criterion_group!(all, spin);
criterion_main!(all);
""",
}
_BUILDS = (
    "g++ -O1 catch2.cpp -o catch2",
    "g++ -O2 google.cpp -o google -lbenchmark -lpthread",
    "g++ -O2 plain.cpp -o plain",
    "CGO_ENABLED=0 go test -vet=off -c -o go spin_test.go",
    "cargo build --config debian.toml --quiet --target-dir target",
)
TOOLS = {
    "catch2": "./catch2 --benchmark-resamples 5000",
    "criterion": "rm -rf target/criterion; target/debug/criterion --bench --noplot",
    "go": "./go -test.bench . -test.count 5 -test.benchtime 40ms",
    "google": "./google --benchmark_format=json --benchmark_repetitions=5 "
    "--benchmark_min_time=0.04",
    "hyperfine": "hyperfine -N --runs 10 --style none --export-json /dev/stdout ./plain",
    "llama-bench": "llama-bench -m $WORK/tiny.gguf -t 1 -p 32 -n 16 -o json",
}


def build(folder: Path) -> None:
    """Build every tool's benchmarks in a folder. A model's work is its number of layers."""
    for work in WORKS:
        (folder / str(work)).mkdir(parents=True, exist_ok=True)
        model = Tiny(layers=work // 10, width=256, hidden=512, head=64)
        model.write(folder / str(work) / "tiny.gguf")  # type: ignore[no-untyped-call]
    for name, text in _SOURCES.items():
        (folder / name).write_text(text)
    for command in _BUILDS:
        subprocess.run(command, shell=True, cwd=folder, check=True)


def record(tool: str, work: int, builds: Path, top: Path) -> None:
    """Run a tool once, and save its output as `LOAD/TOOL/WORK/TIME.txt`."""
    env, start, used = os.environ | {"WORK": str(work)}, time.time(), _cpu_seconds()
    done = subprocess.run(
        TOOLS[tool], shell=True, cwd=builds, env=env, capture_output=True, check=True
    )
    is_quiet = _cpu_seconds() - used >= _QUIET_SHARE * (time.time() - start)
    folder = top / ("quiet" if is_quiet else "loaded") / tool / str(work)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{start:.2f}.txt").write_bytes(done.stdout)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--builds", type=Path, help="a folder to keep the builds in")
    options = parser.parse_args()
    builds = options.builds or options.folder / ".builds"
    if not (builds / "target/debug/criterion").exists():
        build(builds)
    for _, tool, work in itertools.product(range(options.rounds), TOOLS, WORKS):
        record(tool, work, builds, options.folder)


if __name__ == "__main__":
    main()
