"""`hwbench`: a CPU's limits, its kernel pool, and the gate on the dispatcher's picks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchkit import console
from benchkit.boards.access import Access
from benchkit.boards.probe import Probe, recipe_for
from benchkit.build.bundle import Bundle
from benchkit.build.tree import Request, build_benches
from benchkit.config.benches import Bench, Matmul, Peak, parse_shape
from benchkit.config.target import Target, tuning_file
from benchkit.config.tuning import write_tuning
from benchkit.dispatch.plans import name_of
from benchkit.errors import InputError, Status
from benchkit.kernels.families import families_of
from benchkit.measure import battery
from benchkit.measure.hardware import Gate, HardwareRun, calibrate
from benchkit.tasks.outlets import Outlets
from benchkit.tasks.running import measure_target
from benchkit.tasks.selection import Selection, for_each, one_of
from benchkit.tasks.stages import prepared

DEFAULT_TOLERANCE = 10


@dataclass(frozen=True)
class Options:
    shapes: Sequence[Matmul]
    levels: Sequence[str]
    matmul: bool
    include_generic: bool
    tolerance: float | None  # a share, with --assert
    pick: str | None
    tune: bool

    def __post_init__(self) -> None:
        if not self.matmul and (self.shapes or self.tolerance is not None or self.pick):
            raise InputError(
                "--no-matmul leaves nothing for --shape, --assert or --pick. Drop one."
            )


def parse_shapes(texts: Sequence[str] | None) -> list[Matmul]:
    try:
        return list(
            dict.fromkeys(replace(parse_shape(each), whole_pool=True) for each in texts or ())
        )
    except ValueError as fault:
        raise InputError(f"--shape: {fault}") from None


def parse_tolerance(asserted: bool, percent: str | None) -> float | None:
    if percent is None:
        return DEFAULT_TOLERANCE / 100 if asserted else None
    if not asserted:
        raise InputError("--tolerance gates nothing without --assert. Add it.")
    if not (number := re.fullmatch(r"([0-9]{1,2}(\.[0-9]*)?)%?", percent.strip())):
        raise InputError(
            f"--tolerance: {percent!r} is not a percentage under 100, such as 20 or 7.5."
        )
    return float(number[1]) / 100


def hwbench_targets(
    selection: Selection, accesses: Sequence[Access], options: Options, outlets: Outlets
) -> Status:
    for access in accesses:
        if options.tune and access.emulated:
            raise InputError(f"--tune: {access.target.name} is emulated. Give it a real board.")
        if options.pick:
            one_of("--pick", options.pick, _kernel_names(access.target))
    return for_each(accesses, lambda access: _hwbench(selection, access, options, outlets))


def _kernel_names(target: Target) -> list[str]:
    families = (families_of(target.recipe.platform.arch)[name] for name in target.recipe.kernels)
    return list({name_of(family, kernel) for family in families for kernel in family.pool})


def _build(target: Target, benches: Sequence[Bench], probe: Probe) -> Bundle:
    battery.refuse_too_large(benches, probe)
    return build_benches(benches, Request(recipe_for(target), tuning=target.tuning))


def _hwbench(selection: Selection, access: Access, options: Options, outlets: Outlets) -> Status:
    slow = access.emulated or access.target.recipe.platform.arch == "arm"
    if options.tune:
        access = replace(access, target=_tune(selection, access, slow=slow))
    shapes = dict.fromkeys(options.shapes, True) or (
        battery.battery(slow=slow) if options.matmul else {}
    )
    gate = Gate(
        shapes,
        None if access.emulated else options.tolerance,
        options.include_generic,
        options.pick,
    )

    def build(probe: Probe) -> Bundle:
        probes = battery.bandwidth_probes(options.levels, probe, emulated=access.emulated)
        return _build(access.target, [Peak(), *probes, *shapes], probe)

    return measure_target(
        selection,
        access,
        outlets,
        settings={"tolerance": gate.tolerance, "forced_pick": options.pick},
        build=build,
        measure=lambda recorder: HardwareRun(recorder, gate, access.target.bench_timeout).run(),
    )


def _tune(selection: Selection, access: Access, *, slow: bool) -> Target:
    target, shapes = access.target, battery.calibration_shapes(slow=slow)
    console.progress(f"calibrating the dispatcher on {len(shapes)} shapes")
    with prepared(access, lambda probe: _build(target, shapes, probe)) as deployment:
        family, prices = calibrate(
            deployment, shapes, target.recipe.platform.arch, target.bench_timeout
        )
    tuning, path = {**target.tuning, family: prices}, tuning_file(selection.project, target.name)
    write_tuning(path, tuning)
    console.notice(f"wrote {path}; commit it, and every build for {target.name} will use it")
    return replace(target, tuning=tuning)
