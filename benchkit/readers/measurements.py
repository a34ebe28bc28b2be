"""Turns a report's entries into metrics, each with a unique name, a unit and a direction."""

import hashlib
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from benchkit.readers.entries import Entry, Report
from benchkit.readers.private_names import public_part, secrets_in_environment
from benchkit.results.units import Meaning, meaning_of

NOT_FINITE = "its value is not a finite number."
# A function that returns the metric's name for an entry, with a suffix added unchanged.
Spelling = Callable[[Entry, str], str]


@dataclass(frozen=True)
class Measurement:
    """An entry with its metric's name, its standard unit and its direction."""

    metric: str
    meaning: Meaning
    entry: Entry  # with its values in the meaning's unit


def measurements(report: Report, spell: Spelling) -> list[Measurement]:
    """Return a report's measurements. Lines with the same name become samples of one metric."""
    groups: dict[object, list[Entry]] = defaultdict(list)
    for count, entry in enumerate(report.entries):
        groups[(entry.name, entry.tag, entry.target) if entry.is_line else count].append(entry)
    secrets = secrets_in_environment()
    found = [_combined(each, secrets) for each in groups.values()]
    names = metric_names([entry for entry, _ in found], spell)
    return [
        Measurement(name, meaning, entry)
        for name, (entry, meaning) in zip(names, found, strict=True)
    ]


def _combined(entries: Sequence[Entry], secrets: list[str]) -> tuple[Entry, Meaning]:
    """Return one entry with the values of all of these, in their standard unit."""
    combined = replace(next((each for each in entries if each.failure), entries[0]), values=[])
    stated = {each.better for each in entries} - {None}
    better = min(stated, key=str, default=None)
    meanings = [meaning_of(each.name, each.unit, better) for each in entries]
    for entry, meaning in zip(entries, meanings, strict=True):
        combined.values += (value * meaning.scale for value in entry.values)
    combined.best = combined.best and combined.best * meanings[0].scale
    if len({each.unit for each in meanings}) > 1:
        combined.fail("it is given in several units. Use one unit.")
    elif len(stated) > 1:
        combined.fail("its `better` is given as both lower and higher. Use one direction.")
    elif not all(map(math.isfinite, combined.values)):
        combined.fail(NOT_FINITE)
    if public_part(meanings[0].unit, False, secrets) is not None:
        combined.fail("its unit holds a URL or a credential. Correct it.")
        return combined, meanings[0]._replace(unit="")
    return combined, meanings[0]


def metric_names(entries: Sequence[Entry], spell: Spelling) -> list[str]:
    """Return a different name for each entry.

    Entries that would share a name all get a suffix. Suppose that the first of them kept the plain
    name. A new entry that is later inserted above it would then get that name, and with it the
    wrong history.
    """
    secrets, drafts = secrets_in_environment(), []
    for entry in entries:
        if (rest := public_part(entry.name, entry.is_command_line, secrets)) is None:
            drafts.append(_Draft(entry))
        else:
            drafts.append(_Draft(replace(entry, name=_first_word(rest)), f"#{digest(rest)}"))
    tags = [_tag(entry, secrets) for entry in entries]
    _separate(drafts, spell, ["" if each.suffix else digest(each.entry.name) for each in drafts])
    _separate(drafts, spell, tags)
    while len({spell(each.entry, each.suffix) for each in drafts}) < len(drafts):
        _separate(drafts, spell, _ordinals(spell(each.entry, each.suffix) for each in drafts))
    return [spell(each.entry, each.suffix) for each in drafts]


def public_name(name: str) -> str:
    """Return a name unchanged, or a hash of it if it holds a URL or a credential."""
    rest = public_part(name, False, secrets_in_environment())
    return name if rest is None else digest(rest)


def digest(text: str) -> str:
    """Return a short hash of a text, for use in a metric's name."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:8]


@dataclass
class _Draft:
    """A metric's name while suffixes are still being added to make it unique."""

    entry: Entry
    suffix: str = ""


def _separate(drafts: Sequence[_Draft], spell: Spelling, marks: Sequence[str]) -> None:
    """Add each draft's mark to its name, as `#MARK`, if that tells drafts of one name apart."""
    groups: dict[str, list[tuple[_Draft, str]]] = defaultdict(list)
    for draft, mark in zip(drafts, marks, strict=True):
        groups[spell(draft.entry, draft.suffix)].append((draft, mark))
    for group in groups.values():
        if len({mark for _, mark in group}) > 1:
            for draft, mark in group:
                draft.suffix += f"#{mark}" if mark else ""


def _ordinals(names: Iterable[str]) -> list[str]:
    """Return "1" for the first use of each name, "2" for the second, and so on."""
    seen, ordinals = Counter[str](), []
    for name in names:
        seen[name] += 1
        ordinals.append(str(seen[name]))
    return ordinals


def _tag(entry: Entry, secrets: list[str]) -> str:
    """Return an entry's target and tag for use in a name, or their hash if they are not plain."""
    text = " ".join(filter(None, (entry.target, entry.tag)))
    rest = public_part(text, entry.is_command_line, secrets)
    is_plain = rest is None and re.fullmatch(r"[\w= ]{0,40}", text)
    return text.replace(" ", ",") if is_plain else digest(rest or text)


def _first_word(name: str) -> str:
    """Return the program's name in a command line, or the first word of any other name."""
    found = re.match(r"(?:[\w.-]*/)*([A-Za-z][\w.-]{0,39})(?= |$)|(\w{1,40})(?=[/\[]|\.py::)", name)
    return (found[1] or found[2]) if found else "entry"
