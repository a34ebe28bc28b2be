"""The energy of one evaluation or token, from the segments of a long run and a meter's readings."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from benchkit.analysis.power import PowerReading, Span, mean_watts, uncertainty
from benchkit.benches.paced import period_of
from benchkit.benches.readings import laps_of, steps_of
from benchkit.benches.segments import Segment, work_share
from benchkit.benches.sustained import duration_of, program_speeds
from benchkit.boards.power.meters import Meter
from benchkit.build.bundle import BuiltBench
from benchkit.measure.sample import Energy, Sample
from benchkit.results.long_runs import ENERGY, Power
from benchkit.results.token_readings import TokenReading, token_reading

_CHECK_SECONDS = 0.1  # about the longest that the runner takes from a segment's last lap to its end
_PER = {"s": "evaluation", "tok/s": "token"}  # what a command's energy is for, by its speed's unit
_GAP_DOUBT = 0.02  # the least share by which the power of the gaps is uncertain


class MeanPower(NamedTuple):
    """The mean power during a part of a long run."""

    watts: float
    uncertainty: float  # in watts
    work_share: float  # the part of that time in which the bench ran

    def without_gaps(self, gaps: "MeanPower", idle_watts: float) -> "MeanPower":
        """Return the power while a command's program ran, given that between its runs."""
        rest = 1 - self.work_share
        watts = (self.watts - rest * gaps.watts) / self.work_share
        of_gaps = rest * max(gaps.uncertainty, _GAP_DOUBT * gaps.watts)
        doubt = math.hypot(self.uncertainty, of_gaps) / self.work_share
        # Noise must not give a program less power than the board needs for nothing.
        return MeanPower(max(watts, min(idle_watts or math.inf, self.watts)), doubt, 1)


def energy_readings(bench: BuiltBench, sample: Sample) -> dict[str, str]:
    """Return the bench's readings of energy, each with the reading of its time or rate.

    A language model's `energy` is that of a generated token. Its other rates each have their own.
    A harness has none if it prints several speeds, because it does not say when each was measured.
    """
    if not bench.uses_runner:
        speeds = program_speeds(bench, sample)
        times = [reading for reading, each in speeds.items() if each.unit in _PER]
        return {ENERGY: times[0]} if len(times) == 1 and not prints_energy(bench, sample) else {}
    if not (rates := list(_laps(bench))):
        return {ENERGY: "evaltime"}
    main = next((each for each in rates if each.work == "tg"), rates[0])
    return {ENERGY if each == main else f"{ENERGY}_{each}": str(each) for each in rates}


def prints_energy(bench: BuiltBench, sample: Sample) -> bool:
    """Return whether a command has printed an `energy` of its own."""
    return any(each.metric == bench.name.metric(ENERGY) for each in sample.readings)


def is_hot_loop(bench: BuiltBench) -> bool:
    """Return whether a bench's long run does just what its ordinary samples do, for longer."""
    return not (period_of(bench) or duration_of(bench))


def mean_power(
    bench: BuiltBench, segments: Sequence[Segment], meter: Meter, readings: Sequence[PowerReading]
) -> MeanPower | None:
    """Return the power once the sensor had settled, or None if it has shown none."""
    segments = _measured(bench, segments)
    # A program's power varies from its start to its end, so its runs are used whole.
    skipped = meter.settle_seconds if bench.uses_runner or duration_of(bench) else 0
    settled = segments[0].span[0] + skipped, segments[-1].span[1]
    if not (watts := mean_watts(readings, [settled])) or watts < 0:
        return None
    return MeanPower(watts, uncertainty(readings, settled), work_share(segments))


def energy_of(
    bench: BuiltBench,
    segments: Sequence[Segment],
    meter: Meter,
    readings: Sequence[PowerReading],
    gaps: MeanPower | None = None,
) -> dict[str, Energy]:
    """Return the energy by reading. It is empty if the meter has shown no power.

    `gaps` is the power between the runs of a command.
    """
    if not (mean := mean_power(bench, segments, meter, readings)):
        return {}
    mean = mean.without_gaps(gaps, meter.idle_watts or 0) if gaps else mean
    segments, watts, doubt = _measured(bench, segments), mean.watts, mean.uncertainty / mean.watts

    def energy(watts: float, seconds: float, per: str) -> Energy:
        power = Power(meter.name, round(watts, 6), round(meter.idle_watts or 0, 6), per)
        return Energy(watts * seconds, power, doubt)

    names = energy_readings(bench, segments[0].sample)
    if not bench.uses_runner:
        speeds = [
            program_speeds(bench, each.sample).get(names.get(ENERGY, "")) for each in segments
        ]
        if not (known := list(filter(None, speeds))):
            return {}
        seconds = fmean(each.value if each.unit == "s" else 1 / each.value for each in known)
        return {ENERGY: energy(watts, seconds, _PER.get(known[0].unit, "evaluation"))}
    if not (laps := _laps(bench)):
        per = "step" if steps_of(bench) > 1 else "evaluation"
        return {ENERGY: energy(watts, _mean_seconds(bench, segments), per)}
    found, times = {}, [laps_of(each.sample) for each in segments]
    for name, (rate, (first, end)) in zip(names, laps.items(), strict=True):
        seconds = fmean(sum(each[first:end]) for each in times)
        spans = (_last_span(each, list(laps).index(rate), first, end) for each in segments)
        # A rate that runs too briefly for the sensor gets the power of the whole run.
        own = mean_watts(readings, [(a + meter.settle_seconds, b) for a, b in spans])
        is_seen = own and own > 0 and seconds >= meter.settle_seconds + meter.seconds / 2
        found[name] = energy(own if own and is_seen else watts, seconds / rate.tokens, "token")
    return found


def _measured(bench: BuiltBench, segments: Sequence[Segment]) -> Sequence[Segment]:
    """Return the segments, without any in which a command only let the sensor settle."""
    return segments if bench.uses_runner or duration_of(bench) else segments[-1:]


def _laps(bench: BuiltBench) -> dict[TokenReading, Sequence[int]]:
    """Return the range of laps of each token rate, in the order in which they run."""
    ranges = sorted(bench.facts.get("laps", {}).items(), key=lambda each: each[1])
    return {rate: laps for name, laps in ranges if (rate := token_reading(name))}


def _mean_seconds(bench: BuiltBench, segments: Sequence[Segment]) -> float:
    """Return the time from the start of one evaluation or step to that of the next."""
    if paced := [each.sample.paced.latencies for each in segments if each.sample.paced]:
        fallen_behind = sum(each[-1] - each[0] for each in paced)
        return period_of(bench) + max(fallen_behind, 0) / sum(map(len, paced))
    return fmean(each.sample.seconds for each in segments) / steps_of(bench)


def _last_span(whole: Segment, index: int, first: int, end: int) -> Span:
    """Return when the segment's last evaluation ran the rate with this index and these laps."""
    # A driver that does untimed work between the rates says when each ran.
    if marks := whole.sample.transcript.numbers("reading_ns")[2 * index : 2 * index + 2]:
        return marks[0] / 1e9 + whole.clock_offset, marks[-1] / 1e9 + whole.clock_offset
    laps, finished = laps_of(whole.sample), whole.span[1]
    return finished - sum(laps[first:]), finished - sum(laps[end:]) - _CHECK_SECONDS
