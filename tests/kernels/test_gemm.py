import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from benchkit.kernels.families import FAMILIES, families_of
from benchkit.models import calls
from tests.support.fences import FencedBuilder
from tests.support.running import RIGS, require_x86_linux, rig, shipped

SIDES = (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 16, 17, 23, 31, 32, 33, 37, 48, 49)
# Past one block in K, in N, and in both.
BLOCKED = ((7, 385, 17), (13, 800, 5), (2, 3, 22201), (3, 300, 530), (14, 390, 200))


def add_product(program, rng, m, k, n):
    """Small whole numbers, so that every order of summing gives exactly the same."""
    a, b, row = (rng.integers(-4, 5, shape).astype(np.float32) for shape in ((m, k), (k, n), (n,)))

    def strided(values):
        if rng.random() < 0.3:
            return program.constant(values.T.copy()).transposed((1, 0))
        return program.constant(values)

    bias = row if rng.random() < 0.5 else None
    product = calls.matmul(program, strided(a), b if rng.random() < 0.3 else strided(b), bias)
    program.output(product, a @ b + (0 if bias is None else bias), 0, 0)


def awkward_products(program):
    rng = np.random.default_rng(2)
    for shape in (*rng.choice(SIDES, (150, 3)).tolist(), *BLOCKED, *BLOCKED):
        add_product(program, rng, *shape)
    return program


@pytest.mark.parametrize("key", RIGS)
def test_awkward_shapes_are_exact_and_write_only_their_output(key):
    rig(key).check(awkward_products(rig(key).builder(FencedBuilder)))


def test_the_fences_catch_a_write_past_the_end():
    program = rig("local").builder(FencedBuilder)
    short = program.empty((8,))
    calls.copy(program, program.constant(np.zeros(9, np.float32)), replace(short, shape=(9,)))
    assert rig("local").run(program).wrong_output


def test_the_avx512_tile_is_exact_even_where_no_cpu_can_run_its_instructions(tmp_path):
    require_x86_linux()
    machine = {"arch": "x86_64", "family": "avx512", "triple": "x86_64-unknown-linux-gnu"}
    machine |= {"cpu": "x86-64", "features": "", "in_process": True}
    command = [sys.executable, "-m", "benchkit.build.machine_code", json.dumps(machine)]
    subprocess.run([*command, tmp_path / "code.o"], check=True)
    local = rig("local")
    start = (*local.deployment.command[:-2], str(tmp_path / "code.o"), "avx512")
    split = replace(local, deployment=replace(local.deployment, command=start), family="avx512")
    split.check(awkward_products(split.builder(FencedBuilder)))


def test_every_family_is_run_by_some_test():
    tested = {(shipped(name).recipe.platform.arch, family) for name, _, family in RIGS.values()}
    assert {(each.arch, each.name) for each in FAMILIES} - tested == {("x86_64", "avx512")}


def test_a_tile_that_straddles_panels_is_refused():
    with pytest.raises(ValueError, match="past the last panel"):
        replace(families_of("x86_64")["avx2"], vectors=3)
