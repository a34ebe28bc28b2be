"""The percentiles of the times of single evaluations, which the inference engines' tools report."""

from collections.abc import Mapping
from dataclasses import replace

from benchkit.readers.entries import Entry
from benchkit.results.latencies import evaluations_for
from benchkit.results.readings import tail_name


def with_percentiles(
    median: Entry, times: Mapping[float, object], evaluations: int | None
) -> list[Entry]:
    """Return a median's entry, and one for each percentile that has enough evaluations.

    `times` has the tool's figure for each percentile, such as 99.9, in the median's unit.
    """
    tails, left_out = list[Entry](), list[str]()
    for percent, time in sorted(times.items()):
        if not 50 < percent < 100:
            continue
        name, needed = tail_name(median.name, percent), evaluations_for(percent / 100)
        if (evaluations or 0) < needed:
            left_out.append(f"p{percent:g} needs {needed:,}")
        else:
            tails.append(entry := replace(median, name=name, values=[]))
            entry.add(time)
    if left_out:
        had = "its output gives no count of" if evaluations is None else f"it had {evaluations:,}"
        median.remark = f"some percentiles are left out, as {had} evaluations: "
        median.remark += ", ".join(left_out)
    if median.values and tails and tails[0].values:
        median.set_best_median(tails[0].values[0] - median.values[0])
    return [median, *tails]
