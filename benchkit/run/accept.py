"""`accept`: writes the file that lets an intended change through the gate."""

from datetime import UTC, datetime
from pathlib import Path

from benchkit.common.errors import InputError
from benchkit.common.options import whole_number
from benchkit.config.acceptances import MAX_PERCENT, MAX_REASON, REASON_TO_FILL_IN, write_acceptance
from benchkit.config.project import Project
from benchkit.run.options.history import AcceptOptions


def accept(project: Project, options: AcceptOptions) -> Path:
    """Accept a slowdown, a lost bench, a weaker budget or a missing board. Return the new file."""
    reason = " ".join((options.reason or "").split())
    if reason in ("", REASON_TO_FILL_IN) or len(reason) > MAX_REASON:
        raise InputError(
            f"give --reason, which says in up to {MAX_REASON} characters why this is intended."
        )
    names, targets = ([each.strip() for each in given] for given in (options.name, options.target))
    if not (names or targets) or not all([*names, *targets]):
        raise InputError(
            "give --name, a bench or a metric as the failure shows it, or --target alone to "
            "retire a board."
        )
    if project.repository is None:
        raise InputError("an acceptance is kept in git. Run this inside your repository.")
    up_to = options.up_to is not None and whole_number("--up-to", options.up_to, 1, MAX_PERCENT)
    values = {
        "date": datetime.now(UTC).date(),
        "reason": reason,
        "names": names,
        "targets": targets,
        "up_to": up_to,
    }
    return write_acceptance(project.root, values, project.repository.commit("HEAD") or "")
