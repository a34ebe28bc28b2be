"""Prints what `bisect` found, with its evidence."""

import math
from typing import TextIO

from benchkit.analysis.bisection import FAST, SLOW
from benchkit.analysis.verdict import IMPROVED, REGRESSED, SIMILAR
from benchkit.common.console import counted
from benchkit.report.breakdowns import Breakdown, print_breakdown
from benchkit.report.tables import print_table, say
from benchkit.results.figures import quantity, share
from benchkit.results.long_runs import JOULES
from benchkit.results.readings import is_count
from benchkit.run.bisect import BisectOutcome, describe_commit
from benchkit.run.commit_pairs import BisectStep

# If the first slow commit explains less than this share of the slowdown, the user is told so.
_MIN_EXPLAINED_SHARE = 0.7
_SIDES_OF_AMOUNTS = {FAST: "good", SLOW: "bad"}  # a count or an energy is neither fast nor slow
_STEADIER = "Let the board cool, or use a quieter one."


def print_bisection(found: BisectOutcome, file: TextIO) -> None:
    ends = found.ends
    say(file, f"{found.target}: {found.metric}", "bold")
    say(file, f"From {ends.base[:10]} to {ends.head[:10]}, {_evidence(ends)}.")
    if found.proof is None:
        say(file, _why_there_is_no_search(found), "bold yellow")
        return
    if found.steps:
        _print_steps(found, file)
    _print_first_slow_commit(found, found.proof, file)
    if found.repository.commit(f"{found.suspects[-1]}^2"):
        say(file, f"It is a merge. To look within it, give --bad {found.suspects[-1][:10]}^2.")
    if found.proof.status == REGRESSED and (found.proof.where or found.proof.classes):
        say(file)
        print_breakdown(found.metric, Breakdown(found.proof.where, found.proof.classes), file)


def _bad_commit(found: BisectOutcome) -> str:
    return f"commit with more {amount}" if (amount := _amount(found)) else "slow commit"


def _amount(found: BisectOutcome) -> str | None:
    """Return what the metric is an amount of, or None for any other metric, such as a time."""
    unit = found.ends.unit
    return "instructions" if is_count(unit) else "energy" if unit == JOULES else None


def _change(log_ratio: float) -> str:
    return share(math.expm1(log_ratio), "+")


def _evidence(step: BisectStep) -> str:
    values = " to ".join(quantity(each, step.unit) for each in (step.before, step.after))
    if is_count(step.unit) and not step.interval:
        return f"{values} instructions: {_change(step.ratio)}"
    ends = f", between {' and '.join(map(_change, step.interval))}" if step.interval else ""
    return f"{values}: {_change(step.ratio)}{ends}, in {counted(step.pairs, 'pair')}"


def _why_there_is_no_search(found: BisectOutcome) -> str:
    threshold = found.ends.threshold
    if found.ends.status == SIMILAR:
        percent = round(100 * threshold, 1) if threshold else found.resolution
        return (
            f"The two ends do not differ, within {percent:g}%. "
            "If the history has a step, the board or its software has changed."
        )
    if found.ends.status == IMPROVED:
        return f"--bad is the better of the two, so there is no {_bad_commit(found)} to find."
    if threshold:
        return f"The long runs of the two ends do not agree. {_STEADIER}"
    return "The two ends could not be told apart in time. Raise --deadline, or use a quieter board."


def _print_steps(found: BisectOutcome, file: TextIO) -> None:
    words = _SIDES_OF_AMOUNTS if _amount(found) else {}
    rows = [
        {
            "commit": describe_commit(found.repository, step.head)[:60],
            "found": words.get(side, side) + "?" * (not (step.status or step.skipped)),
            "against good": "" if step.skipped else _change(step.ratio),
            "interval": " to ".join(map(_change, step.interval or ())),
            "pairs": str(step.pairs or ""),
        }
        for step, side in found.steps
    ]
    say(file)
    print_table(rows, left=2, file=file)
    say(file)
    for step, _ in found.steps:
        if step.skipped:
            say(file, f"skipped {step.head[:10]}: {step.skipped}", "yellow")
    if any(row["found"].endswith("?") for row in rows):
        when = "after its long runs" if found.ends.threshold else "at the deadline"
        say(file, f"? marks a commit that was undecided {when}. Its median was used.", "yellow")


def _print_first_slow_commit(found: BisectOutcome, proof: BisectStep, file: TextIO) -> None:
    suspects = [describe_commit(found.repository, each) for each in found.suspects]
    if proof.status != REGRESSED:
        worse = f"take more {amount}" if (amount := _amount(found)) else "be slower"
        say(file, f"No one commit is shown to {worse} than the one before it.", "bold yellow")
        say(file, f"The search ended at {suspects[-1]}")
    elif len(suspects) == 1:
        say(file, f"The first {_bad_commit(found)} is {suspects[0]}", "bold red")
    else:
        first = f"The first {_bad_commit(found)}"
        say(file, f"{first} is one of these; only the last could be run:", "bold red")
        for each in suspects:
            say(file, f"  {each}")
    say(file, f"Against {proof.base[:10]}, {proof.skipped or _evidence(proof)}.")
    if proof.status != REGRESSED:
        remedy = _STEADIER.lower() if found.ends.threshold else "raise --deadline."
        say(file, f"The change may be spread over many commits. If not, {remedy}")
    elif proof.harm < _MIN_EXPLAINED_SHARE * found.ends.harm:
        say(file, f"The ends differ by {_change(found.ends.ratio)}, so other commits add to it.")
