"""benchkit against llama.cpp on the same files: `python -m benchmarks.language_models [MODEL...]`.

The two take turns on the same cores, in fresh processes. A ratio is the median over those pairs,
and a rate is the median of its samples.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchkit import cache, console
from benchkit.boards.probe import Probe, recipe_for
from benchkit.build.bundle import BuiltBench, Bundle
from benchkit.build.tree import Request, build_benches
from benchkit.config.benches import Llm
from benchkit.config.catalog import load_catalog
from benchkit.config.project import Project
from benchkit.errors import BenchkitError
from benchkit.measure.deployment import Deployment
from benchkit.measure.metrics import PEAK_MEMORY, bench_metrics
from benchkit.measure.sample import EMULATED, NATIVE, insist, take_sample
from benchkit.models.llm import passages
from benchkit.models.llm.lower import Script
from benchkit.models.llm.model import Model
from benchkit.models.llm.passages import Passage
from benchkit.models.llm.reference import Reference
from benchkit.models.llm.rope import rotations
from benchkit.models.locating import locate
from benchkit.models.program import ProgramBuilder
from benchkit.models.tensor import I32, Array
from benchkit.names import BenchName
from benchkit.report.terminal import per_second, print_table
from benchkit.tasks.selection import Selection
from benchkit.tasks.stages import prepared
from benchmarks.llama_cpp import MISSING, SETTINGS, LlamaCpp

MODELS = ("smollm2-135m-q8_0", "smollm2-135m-q4_0")
TARGETS = {"pp": 1.25, "tg": 1.15}
Row = dict[str, str]


def rows(models: Sequence[str] = MODELS, rounds: int = 5, *, builds: bool = True) -> list[Row]:
    """`rows(models=MODELS, rounds=5, *, builds=True)`: the table, for `print_table`.

    `models` are catalog ids or paths. Each row has the strings `work`, `threads`, `ours`, `peer`,
    `ratio` and `target`. For each model: pp512 and tg128 on 1 and 2 threads, its tokens against
    llama.cpp's, its peak memory with the bound as `peer`, and if `builds`, the cold and the cached
    build time. Raises BenchkitError if llama.cpp is not built, or if an output is wrong.
    """
    if (peer := LlamaCpp.find()) is None:
        raise BenchkitError(MISSING)
    return [row for model in models for row in _rows_of(model, peer, rounds, builds)]


def _row(
    work: str, ours: str, target: str, threads: str = "", peer: str = "", ratio: str = ""
) -> Row:
    columns = "work", "threads", "ours", "peer", "ratio", "target"
    return dict(zip(columns, (work, threads, ours, peer, ratio, target), strict=True))


def _rows_of(model: str, peer: LlamaCpp, rounds: int, builds: bool) -> Iterator[Row]:
    catalog = load_catalog(Project.here())
    path = locate(catalog[model].source) if model in catalog else Path(model).absolute()
    name, (access,) = Path(model).stem, Selection.parse([], None, "aot").accesses(False, None)

    def build(probe: Probe) -> Bundle:
        serial = Llm(BenchName("llm", name, "cpu"), path)
        benches = [replace(serial, threads=n) for n in (1, 2)[: probe.physical_cores]]
        bundle = build_benches(benches, Request(recipe_for(access.target)))
        for problem in (*bundle.failed, *bundle.skipped):
            insist(problem)
        return bundle

    with prepared(access, build) as deployment:
        for bench in deployment.bundle.benches:
            yield from _race(name, deployment, bench, peer, path, rounds)
        platform = access.target.recipe.platform
        builder = ProgramBuilder(platform.arch, platform.bits)
        decided = expect_peers_tokens(builder, peer, path, 512, 128)
        program = builder.finish()
        blobs = {"program": cache.store([program.code]), "weights": cache.store(program.weights)}
        insist(take_sample(deployment, replace(bench, **blobs), EMULATED))  # type: ignore[arg-type]
        yield _row(f"{name} greedy tokens, no near ties", f"{decided} of {decided} the same", "all")
        yield _memory(name, deployment, bench, path)
    if builds:
        yield from _build_times(name, path)


def _race(
    name: str, deployment: Deployment, bench: BuiltBench, peer: LlamaCpp, path: Path, rounds: int
) -> Iterator[Row]:
    cores = deployment.probe.cores[: bench.threads]
    console.progress(f"finding llama.cpp's best settings for {bench.name}")
    best = {
        reading: max(SETTINGS[reading[:2]], key=lambda each: peer.rate(path, reading, cores, each))
        for reading in bench.facts["laps"]
    }
    samples, theirs = [], []
    for turn in range(rounds):
        console.progress(f"{bench.name}: round {turn + 1} of {rounds}")
        for is_ours in (turn % 2 == 0, turn % 2 == 1):
            if is_ours:
                samples.append(insist(take_sample(deployment, bench, NATIVE)))
            else:
                theirs.append({each: peer.rate(path, each, cores, best[each]) for each in best})
    metrics = bench_metrics(bench, samples)
    for reading in best:
        ours, rates = metrics[bench.name.metric(reading)], [each[reading] for each in theirs]
        ratio = statistics.median(x / y for x, y in zip(ours.samples, rates, strict=True))
        yield _row(
            f"{name} {reading}",
            f"{per_second(ours.value)} tok/s",
            f">= {TARGETS[reading[:2]]}x",
            str(bench.threads),
            f"{per_second(statistics.median(rates))} tok/s",
            f"{ratio:.2f}x",
        )


def expect_peers_tokens(
    builder: ProgramBuilder, peer: LlamaCpp, path: Path, pp: int, tg: int
) -> int:
    """A bench whose expected logits and tokens are llama.cpp's.

    Returns how many tokens the board must choose for itself, which is all but the near ties.
    """
    model = Model(path)
    pp, tg = min(pp, model.context), max(passages.WINDOW, min(tg, model.context))
    reference = Reference(model, rotations(model, max(pp, tg)))
    script, prompt = Script(builder, model, max(pp, tg), pp), passages.seeded_text(reference, [pp])
    script.process(_as_peer(prompt, peer.logits(path, prompt.tokens[:pp].tolist(), 1), pp), pp)
    logits = peer.logits(path, [model.first_token], tg)
    tokens = np.append(model.first_token, logits.argmax(axis=1)[:-1]).astype(I32)
    text = _as_peer(passages.examine(reference, tokens, [tg], range(tg)), logits, tg)
    script.generate(text, tg)
    return int(np.count_nonzero(~text.is_near_tie))


def _as_peer(passage: Passage, logits: Array, length: int) -> Passage:
    """With `logits` as the last ones up to `length`. Only the size of the error stays NumPy's."""
    steps, top = slice(length - len(logits), length), np.sort(logits)
    passage.best[steps] = logits.argmax(axis=1)
    passage.highest[steps], passage.runner_up[steps] = top[:, -1], top[:, -2]
    return replace(passage, logits={length: logits[-1]})


def _memory(name: str, deployment: Deployment, bench: BuiltBench, path: Path) -> Row:
    sample = insist(take_sample(deployment, bench, NATIVE))
    peak = bench_metrics(bench, [sample])[bench.name.metric(PEAK_MEMORY)].value
    # The arena is the KV cache and the live tensors.
    bound = 1.15 * (Model(path).weight_bytes + sample.arena_bytes) + 16e6
    shown = console.amount(peak), "<= 1x", str(bench.threads), console.amount(bound)
    return _row(f"{name} peak memory, against its bound", *shown, f"{peak / bound:.2f}x")


def _build_times(name: str, path: Path) -> Iterator[Row]:
    """Of the whole command, from an empty cache: lowering, compiling and linking."""
    with tempfile.TemporaryDirectory() as scratch:
        manifest = Path(scratch) / "suite.toml"
        manifest.write_text(f'[[bench]]\nkind = "llm"\nname = "x"\nmodel = {json.dumps(str(path))}')
        command = [sys.executable, "-m", "invoke", "build", "--mode", "aot", "--manifest"]
        environment = {**os.environ, cache.VARIABLE: str(Path(scratch) / "cache")}
        for state, limit in (("cold", 30), ("cached", 1)):
            started = time.perf_counter()
            subprocess.run([*command, manifest], env=environment, check=True, capture_output=True)
            took = time.perf_counter() - started
            yield _row(f"{name} build, {state}", f"{took:.1f} s", f"<= {limit} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS, help="catalog ids or paths")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-builds", action="store_true", help="skip timing the builds")
    options = parser.parse_args()
    try:
        print_table(rows(options.models, options.rounds, builds=not options.no_builds), left=1)
    except BenchkitError as fault:
        sys.exit(str(fault))


if __name__ == "__main__":
    main()
