"""Tests that a runner for the host has only the kernel family that it needs."""

from dataclasses import replace

from benchkit.boards.probe import recipe_for
from benchkit.config.project import Project
from benchkit.models import calls
from benchkit.run.builder import Builder
from tests.runner.test_streaming import WEIGHTS
from tests.support.running import require_x86_linux, rig, shipped


def test_a_binary_for_the_host_has_only_the_kernel_family_that_jit_mode_selects():
    require_x86_linux()
    program = rig("local").builder()
    program.output(calls.copy(program, program.constant(WEIGHTS)), WEIGHTS, 0, 1)
    local = shipped("local").overridden(mode="aot")
    assert recipe_for(local).kernels == (rig("local").check(program).kernels,)
    assert recipe_for(replace(local, host="another")) == local.recipe


def test_a_commit_gets_the_same_runner_as_the_working_tree(checkout):
    require_x86_linux()
    local, builder = shipped("local").overridden(mode="aot"), Builder(Project(checkout.root))
    of_commit = replace(builder, commit=checkout.git("rev-parse", "HEAD")).build(local)
    assert of_commit.runner.file == builder.build(local).runner.file
