"""Reads a bench's key `duration`, such as "10 min"."""

import re

from benchkit.config.toml import Table

KEY = "duration"
_SECONDS = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
_SHORTEST, LONGEST = 1, 24 * 3600
# The board prints a line for each paced evaluation, and a sample's output is limited.
_MOST_PERIODS = 200_000
_TIME = re.compile(r"([0-9]{1,12}\.?[0-9]*|\.[0-9]+)\s*(s|sec|second|min|minute|h|hour)s?")


def read_duration(table: Table, period_ns: int | None) -> float | None:
    """Return the entry's duration in seconds, or None if it has none."""
    if (given := table.values.get(KEY)) is None:
        return None
    if not (found := _TIME.fullmatch(given.strip().lower()) if isinstance(given, str) else None):
        advice = " A number has a decimal point, and no comma." * ("," in str(given))
        form = 'Write a time in quotes, with its unit (s, min or h), such as "10 min".'
        raise table.error(KEY, f"{given!r:.60} is not a duration. {form}{advice}")
    if not _SHORTEST <= (seconds := float(found[1]) * _SECONDS[found[2]]) <= LONGEST:
        raise table.error(KEY, f'{given!r:.60} is out of range. Use "1 s" to "24 h".')
    if period_ns and seconds > (longest := _MOST_PERIODS * period_ns / 1e9):
        raise table.error(
            KEY,
            f"{given!r:.60} is over the limit of {_MOST_PERIODS:,} periods. "
            f'Use at most "{longest:.0f} s", or a longer period.',
        )
    return seconds
