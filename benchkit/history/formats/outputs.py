"""Other tools' outputs in one folder, and how two that name the same benchmarks are told apart."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from benchkit.common import console
from benchkit.readers.entries import Report, model_name


@dataclass(frozen=True)
class Output:
    """What another tool has reported in one file, or in Criterion's folder."""

    path: Path
    report: Report
    folder: Path  # the folder that belongs to its board
    is_log: bool = False  # whether its file's name, such as `out.txt`, is not that of a result

    @property
    def names(self) -> set[tuple[str, str | None, str]]:
        """The tool, the model and the name of each benchmark."""
        entries = (each for each in self.report.entries if not each.is_line)
        return {(self.report.tool, *each.key) for each in entries}


def without_repeats(outputs: Sequence[Output]) -> list[Output]:
    """Return the outputs without those logs whose benchmarks are all in a result beside them.

    A job may keep both a tool's JSON and what the tool printed. The JSON has more digits.
    """
    in_results = defaultdict[Path, set[object]](set)
    for each in outputs:
        in_results[each.folder] |= set() if each.is_log else each.names
    kept = []
    for each in outputs:
        if each.is_log and each.names and each.names <= in_results[each.folder]:
            console.notice(f"skipping {each.path}, as a result beside it has the same benchmarks")
        else:
            kept.append(each)
    return kept


def named_by_model(outputs: Sequence[Output]) -> list[Output]:
    """Return the outputs with each reading of a model named `MODEL.READING`.

    If several files of a board have the same model, each file's own name is used instead.
    """
    uses = Counter((each.folder, model) for each in outputs for model in each.report.models)

    def named(output: Output) -> Report:
        file, models = model_name(output.path.name), output.report.models

        def name_of(model: str) -> str:
            if uses[output.folder, model] == 1:
                return model
            return file if len(models) == 1 else f"{file}_{model}"

        return output.report.named_by_model(name_of)

    return [replace(each, report=named(each)) for each in outputs]
