"""The project's files that affect a verdict: its thresholds, renames and acceptances."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec.structs import replace as changed

from benchkit.analysis import gate
from benchkit.analysis.comparison import BoardComparison, BudgetCheck, Row
from benchkit.analysis.thresholds import Thresholds
from benchkit.common.errors import InputError
from benchkit.common.git import FULL_HASH, GitError, Repository
from benchkit.common.paths import user_path
from benchkit.config import acceptances, renames, thresholds
from benchkit.config.acceptances import Acceptance
from benchkit.config.project import Project
from benchkit.config.renames import Renames
from benchkit.history import trees
from benchkit.history.blobs import BlobReader
from benchkit.results.names import bench_of


@dataclass
class Accepted:
    """The project's acceptances, which are the files that `benchkit accept` writes.

    An acceptance applies only if the baseline was measured on a commit that lacks the acceptance's
    file. Once the baseline is from a commit that has the file, the acceptance is used up, so it
    covers no later slowdown.

    In the methods, `commit` and `day` are those of the run that gave the baseline.
    """

    entries: Sequence[Acceptance] = ()
    repository: Repository | None = None
    # Each commit's acceptance files, or None if the commit is unknown.
    _files: dict[str, set[str] | None] = field(default_factory=dict)

    def about(self, target: str, name: str | None) -> list[Acceptance]:
        """Return the acceptances of a metric or its bench, or of the board if `name` is None."""
        names = [] if name is None else [name, bench_of(name)]
        return [each for each in self.entries if each.is_about(target, names)]

    def came_after(self, entry: Acceptance, commit: str | None, day: str) -> bool:
        """Return whether an acceptance is newer than a run, by day if the commit is unknown."""
        files = self._files_at(commit.partition("+")[0]) if commit else None
        return day <= entry.day if files is None else entry.file not in files

    def reason(
        self, target: str, name: str | None, commit: str | None, day: str, harm: float = 0
    ) -> str:
        """Return the user's reason for a change since the baseline, or "" if it is not accepted."""
        fitting = (each for each in self.about(target, name) if each.allows(harm))
        found = [each for each in fitting if self.came_after(each, commit, day)]
        return found[-1].reason if found else ""

    def is_used_up(self, target: str, name: str, commit: str | None, day: str) -> bool:
        """Return whether the baseline's commit already has an acceptance of this metric."""
        return any(not self.came_after(each, commit, day) for each in self.about(target, name))

    def mark(self, board: BoardComparison, commit: str | None, day: str) -> None:
        """Add the user's reason to each accepted row, lost bench and budget of a board."""
        board.rows = [self.marked(row, board.target, commit, day) for row in board.rows]
        board.lost = [
            changed(each, accepted=self.reason(board.target, each.name, commit, day))
            for each in board.lost
        ]
        board.budgets = [self.marked_budget(e, board.target, commit, day) for e in board.budgets]

    def marked_budget(
        self, check: BudgetCheck, target: str, commit: str | None, day: str
    ) -> BudgetCheck:
        """Return the verdict with the user's reason, if the budget is weakened and accepted."""
        if not check.is_weakened:
            return check
        return changed(check, accepted=self.reason(target, check.metric, commit, day))

    def marked(self, row: Row, target: str, commit: str | None, day: str) -> Row:
        """Return the row with the user's reason, if it fails the gate and has been accepted."""
        if not gate.concern(row):
            return row
        return changed(row, accepted=self.reason(target, row.metric, commit, day, row.harm))

    def _files_at(self, commit: str) -> set[str] | None:
        if commit not in self._files:
            found = None
            if self.repository and FULL_HASH.fullmatch(commit):
                with suppress(GitError):
                    folder = f"{acceptances.FOLDER.as_posix()}/"
                    listed = trees.entries(self.repository, commit, "--", folder)
                    found = {path.removeprefix(folder) for path in listed}
            self._files[commit] = found
        return self._files[commit]


@dataclass(frozen=True)
class Policy:
    """A project's thresholds, renames and acceptances."""

    limits: Thresholds
    renames: Renames
    accepted: Accepted


def read_policy(
    project: Project, flag: str | None, head: str | None = None, base: str | None = None
) -> Policy:
    """Return the policy for a change from `base` to `head`. `flag` is `--thresholds`.

    The files are read from the working tree. If the checked-out commit does not contain `head`, as
    when a CI job has checked out the base, they are read from the commit `head`. The thresholds are
    never looser than the base's, so that a change cannot loosen its own gate.
    """
    repository = project.repository
    if repository and head and repository.commit(head) and not _is_checked_out(repository, head):
        with _exported(repository, head, thresholds.FILE, renames.FILE, acceptances.FOLDER) as root:
            policy = _policy_in(root, flag, repository)
    else:
        policy = _policy_in(project.root, flag, repository)
    if (
        repository
        and base
        and repository.commit(base)
        and (earlier := _thresholds_at(repository, base, flag))
    ):
        return replace(policy, limits=replace(policy.limits, base=earlier))
    return policy


def _policy_in(root: Path, flag: str | None, repository: Repository | None) -> Policy:
    return Policy(
        thresholds.project_thresholds(Project(root), flag),
        renames.read_renames(root),
        Accepted(acceptances.read_acceptances(root), repository),
    )


def _thresholds_at(repository: Repository, commit: str, flag: str | None) -> Thresholds | None:
    """Return a commit's thresholds, or None if its file is missing or invalid."""
    path = thresholds.FILE
    if flag is not None:
        if not (given := user_path(flag).resolve()).is_relative_to(repository.root.resolve()):
            return None
        path = given.relative_to(repository.root.resolve())
    with suppress(InputError), _exported(repository, commit, path) as root:
        return thresholds.project_thresholds(Project(root), flag and str(root / path))
    return None


def _is_checked_out(repository: Repository, commit: str) -> bool:
    """Return whether the commit is HEAD or one of its ancestors."""
    try:
        repository.run("merge-base", "--is-ancestor", commit, "HEAD")
    except GitError:
        return False
    return True


@contextmanager
def _exported(repository: Repository, commit: str, *paths: Path) -> Iterator[Path]:
    """Yield a folder with the commit's regular files at or under these paths."""
    listed = trees.entries(repository, "-r", commit, "--", *(each.as_posix() for each in paths))
    files = {
        path: entry.split()[2]
        for path, entry in listed.items()
        if entry.startswith("100") and ".." not in Path(path).parts
    }
    contents = BlobReader(repository).read(list(files.values()))
    with tempfile.TemporaryDirectory(prefix=f"{commit[:10]}-") as folder:
        for path, content in zip(files, contents, strict=True):
            (file := Path(folder, path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
        yield Path(folder)
