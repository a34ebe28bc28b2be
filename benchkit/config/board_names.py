"""Finds the target for a board, from the board's name as somebody typed it."""

import re
from collections.abc import Mapping, Sequence


def target_for_board(typed: str, boards: Mapping[str, Sequence[str]]) -> tuple[str, str] | None:
    """Return the target and the board that `typed` names, given each target's boards.

    A model's suffix may follow the name, as in `rpi4b`. The longest name that fits is taken.
    """
    wanted = _plain(typed)
    fitting = [
        (len(name), target, board)
        for target, its_boards in boards.items()
        for board in its_boards
        if (name := _plain(board)) and re.fullmatch(rf"{name}(\D.*)?", wanted)
    ]
    return max(fitting)[1:] if fitting else None


def _plain(name: str) -> str:
    """Return one spelling for `Raspberry Pi 4`, `raspi-4`, `rpi4` and `pi4`."""
    letters = re.sub(r"[^a-z0-9]", "", name.lower())
    letters = re.sub(r"^(raspberry(pi)?|raspi|rpi)", "pi", letters)
    return re.sub(r"^(pi)?computemodule", "cm", letters)
