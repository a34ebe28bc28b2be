"""The readers on what the real tools print. No test here depends on how fast anything is."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.engines import llama
from tests.support.llms import Tiny
from tests.support.tools import lack, require

GO = """package demo
import ("fmt"; "testing")
var kept []byte
func BenchmarkSub(b *testing.B) {
    b.Run("size-64", func(b *testing.B) { for i := 0; i < b.N; i++ { kept = make([]byte, 64) } })
}
func BenchmarkLoud(b *testing.B) { fmt.Print("working"); b.ReportMetric(1500, "ns/op") }
func BenchmarkBad(b *testing.B) { b.Fatal("no luck") }
"""
CATCH2 = """
#if __has_include(<catch2/catch.hpp>)
#define CATCH_CONFIG_MAIN
#define CATCH_CONFIG_ENABLE_BENCHMARKING
#include <catch2/catch.hpp>
#else
#include <catch2/catch_all.hpp>
#endif
#include <unistd.h>
TEST_CASE("sleeps") {
    SECTION("size 64") {
        BENCHMARK("a name that is too long for one line of the table") { return usleep(2000); };
    }
}
TEST_CASE("wrong") { BENCHMARK("sleep") { return usleep(2000); }; CHECK(1 == 2); }
"""


def output_of(*command, **options):
    return subprocess.run([*map(str, command)], capture_output=True, text=True, **options).stdout


def test_go(from_file, tmp_path, request):
    (tmp_path / "go.mod").write_text("module demo\n")
    (tmp_path / "a_test.go").write_text(GO)
    env = os.environ | {"GOCACHE": str(request.config.cache.mkdir("go")), "CGO_ENABLED": "0"}
    command = require("go", "golang-go"), "test", "-vet=off", "-bench=.", "-benchmem", "-cpu=2"
    for flags in ((), ("-json",)):
        result = from_file(output_of(*command, "-benchtime=9999x", *flags, cwd=tmp_path, env=env))
        assert result.metrics["BenchmarkLoud_2"].value == pytest.approx(1.5e-6)
        assert result.metrics["BenchmarkSub/size_64_2 allocs/op"].value == 1
        assert (len(result.metrics), [e.name for e in result.failed]) == (6, ["BenchmarkBad"])


def test_catch2(from_file, tmp_path):
    if not (headers := Path("/usr/include/catch2")).is_dir():
        lack("Catch2 (in the package catch2)")
    (source := tmp_path / "a.cpp").write_text(CATCH2)
    libraries = () if (headers / "catch.hpp").exists() else ("-lCatch2Main", "-lCatch2")
    subprocess.run([require("g++", "g++"), source, "-o", tmp_path / "a", *libraries], check=True)
    for flags in ((), ("--reporter", "xml")):
        few = "--benchmark-samples", 2, "--benchmark-resamples", 10
        result = from_file(output_of(tmp_path / "a", *few, *flags))
        ((name, metric),) = result.metrics.items()
        assert name == "sleeps/size 64/a name that is too long for one line of the table"
        assert 0.002 <= metric.value < 1.9
        assert [each.name for each in result.failed] == ["wrong/sleep"]


@pytest.mark.parametrize("form", ["jsonl", "csv", "md", "sql"])
def test_llama_bench(from_file, tmp_path, form):
    model = Tiny().write(tmp_path / "tiny.gguf")
    flags = "-m", model, "-t", 1, "-r", 1, "-p", 8, "-n", 0, "-pg", "4,2", "-d", "0,4", "-b", "8,16"
    done = subprocess.run(
        [llama("llama-bench"), *map(str, flags), "-o", "json", "-oe", form],
        capture_output=True,
        text=True,
        check=True,
    )
    rates = [row["avg_ts"] for row in json.loads(done.stdout)]
    tests = [
        f"{e}#n_batch={n}" for n in (8, 16) for e in ("pp8", "pp4_tg2", "pp8_d4", "pp4_tg2_d4")
    ]
    for text in (done.stdout, done.stderr):
        metrics = from_file(text).metrics
        assert [name.partition(".")[2] for name in metrics] == tests
        assert [each.value for each in metrics.values()] == pytest.approx(rates, abs=0.01, rel=1e-4)
        assert {(each.unit, each.better) for each in metrics.values()} == {("tok/s", "higher")}
