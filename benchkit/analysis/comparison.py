"""The outcome of a comparison, as data. A comment is rendered from it, maybe in another CI job."""

import math
from collections.abc import Iterator

from msgspec import Struct, field

from benchkit.analysis.verdict import UNJUDGED
from benchkit.results.latencies import Histogram
from benchkit.results.long_runs import JOULES
from benchkit.results.readings import is_count

# A baseline is stale if it is over this many days old, or over this many commits behind the base.
STALE_DAYS, STALE_COMMITS = 7, 50
# The kinds of evidence for a verdict.
HISTORY, REPEATS, PAIRS, SAMPLES = "history", "repeats", "pairs", "samples"
LASTING_CHANGE = "lasting"  # the latest days, compared with an earlier baseline
# The classes into which an instruction count is split, by key, each with its name in reports.
CLASSES = {"loads": "loads", "stores": "stores", "vector": "vector arithmetic", "other": "other"}
# The verdicts on a budget, besides UNJUDGED.
MET, BROKEN, NOT_MEASURED, UNCHECKED = "met", "broken", "not measured", "unchecked"
LOOSENED, REMOVED = "loosened", "removed"  # the verdicts on a budget that only the base has
MOST_PARTS = 5  # a report lists this many functions or nodes for a metric


class Part(Struct, frozen=True):
    """What a function, a node or a class of instructions costs at the base and at the head."""

    name: str
    base: float | None
    head: float | None
    detail: str | None = None  # such as a node's operator and shapes


class Where(Struct, frozen=True):
    """The functions or nodes that changed most, with the largest change first."""

    parts: tuple[Part, ...]
    unit: str
    has_culprit: bool  # whether the first part is clearly the cause
    note: str = ""  # why there is no clear culprit, or why there are no parts


class Row(Struct, frozen=True):
    """One metric's comparison: the two values, the verdict and the evidence."""

    metric: str
    unit: str
    better: str
    is_speed: bool
    before: float | None
    after: float
    threshold: float | None
    status: str
    reason: str
    evidence: str = HISTORY
    interval: tuple[float, float] | None = None  # the confidence interval of the change
    pairs: int = 0
    note: str = ""  # a remark for the reader, such as that the workload changed
    is_checked: bool = True  # whether anything checked the bench's output
    accepted: str = ""  # the user's reason, if this change has been accepted
    classes: tuple[Part, ...] = ()  # the classes of instructions in a count
    where: Where | None = None
    decided_by: str = ""  # for a count, the real board whose time decides in its place
    period: float | None = None  # for a reading of a paced bench, in seconds
    # The base's and the head's latencies, on one changed row of a paced bench.
    histograms: tuple[Histogram, Histogram] | None = None

    @property
    def is_count(self) -> bool:
        return is_count(self.unit)

    @property
    def is_energy(self) -> bool:
        return self.unit == JOULES

    @property
    def change(self) -> float | None:
        """The change as a fraction of the earlier value, or None if there is no such fraction."""
        change = self.after / self.before - 1 if self.before else math.nan
        return change if math.isfinite(change) else None

    @property
    def harm(self) -> float:
        """How much worse the value has become, as a log ratio. An improvement is negative.

        A time that doubles and a rate that halves have the same harm, so rows can be sorted by it.
        """
        before, after = self.before or 0.0, self.after
        if before > 0 and after > 0:
            worse = math.log(after) - math.log(before)
        else:
            worse = math.copysign(math.inf, after - before) if after != before else 0.0
        return worse if self.better == "lower" else -worse


class BenchProblem(Struct, frozen=True):
    """A bench, a metric or a board that failed, was skipped or is missing, with the reason."""

    name: str
    reason: str
    fails_gate: bool = False
    accepted: str = ""


class BudgetCheck(Struct, frozen=True):
    """The verdict on one budget."""

    metric: str
    limit: str  # such as "< 15 ms"
    value: str  # in the limit's unit; empty if there is no value to compare
    status: str  # MET, BROKEN, NOT_MEASURED, UNCHECKED, UNJUDGED, LOOSENED or REMOVED
    reason: str = ""
    accepted: str = ""  # the user's reason, if a weakened budget has been accepted

    @property
    def is_weakened(self) -> bool:
        """Whether this is a budget of the base that the head has loosened or removed."""
        return self.status in (LOOSENED, REMOVED)

    @property
    def fails_gate(self) -> bool:
        return self.status not in (MET, UNJUDGED) and not (self.is_weakened and self.accepted)


class Baseline(Struct, frozen=True):
    """The newest run of a board's baseline, and how old it is."""

    commit: str | None
    day: str
    age_days: int
    unmeasured: int | None  # the number of first-parent commits between this run and the base
    days: int  # the number of days of history that were used

    @property
    def is_stale(self) -> bool:
        return self.age_days > STALE_DAYS or (self.unmeasured or 0) > STALE_COMMITS


class BoardComparison(Struct):
    """Everything that was compared, new, lost, failed or skipped on one board."""

    name: str
    rows: list[Row] = []
    baseline: Baseline | None = None
    new: list[str] = []  # the speed metrics that have no earlier value
    lost: list[BenchProblem] = []  # what the base measured, and the head did not
    failed: list[BenchProblem] = []
    skipped: list[BenchProblem] = []
    uncounted: list[BenchProblem] = []  # the benches that a counting emulator could not count
    notes: list[str] = []
    emulated: bool = False
    label: str = ""  # a short name, for the tables of changes
    target: str = ""
    budgets: list[BudgetCheck] = []

    @property
    def compared(self) -> int:
        """The number of speed metrics that were judged."""
        return sum(row.is_speed and row.status != UNJUDGED for row in self.rows)


class Comparison(Struct):
    """The comparisons of all boards."""

    boards: list[BoardComparison]
    base: str | None = None
    head: str | None = None
    silent: list[BenchProblem] = []  # boards that sent no result
    # The errors about files that could not be read. Their JSON key is `faults`.
    errors: list[str] = field(default_factory=list, name="faults")
    notes: list[str] = []

    def rows(self, *statuses: str, speed: bool = True) -> Iterator[tuple[BoardComparison, Row]]:
        """Yield the speed metrics' rows with these verdicts, or with `speed=False` the others'."""
        for board in self.boards:
            for row in board.rows:
                if row.is_speed == speed and row.status in statuses:
                    yield board, row

    @property
    def budgets(self) -> list[BudgetCheck]:
        """The verdicts on the budgets of all boards."""
        return [each for board in self.boards for each in board.budgets]

    @property
    def compared(self) -> int:
        """The number of speed metrics that were judged, on all boards."""
        return sum(board.compared for board in self.boards)
