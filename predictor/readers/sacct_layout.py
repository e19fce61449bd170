"""Which pieces of a `sacct -P` record belong to which field.

sacct escapes nothing, so a name or path may hold the delimiter or a newline. The shapes of the other
fields show where such text ends.
"""

import re
from collections.abc import Collection

DELIMITER = "|"
MOST_EXTRA_DELIMITERS = 1_000

_ANY = r"[^|\n]*"
_ID = r"\d+(?:[_+.][^|\s]*)?"
_SHAPES = {
    _ID: "jobid jobidraw",
    rf"[A-Z_]{{2,}}\+?(?: by {_ANY})?": "state",
    r"(?:\d+:\d+)?": "exitcode derivedexitcode",
    rf"(?:\d{_ANY}|Unknown|None|N/A)": "submit eligible start end",
    rf"(?:\d{_ANY}|UNLIMITED|Partition_Limit|INVALID)?": "timelimit timelimitraw elapsed elapsedraw",
    rf"(?:\d{_ANY})?": (
        "uid gid dbindex associd priority reqcpus ncpus alloccpus reqnodes nnodes allocnodes ntasks reqmem "
        "cputime cputimeraw totalcpu usercpu systemcpu maxrss wckeyid qosraw consumedenergyraw"
    ),
    rf"\d{_ANY}": "suspended",
    rf"(?:[\w/:.-]+={_ANY})?": "reqtres alloctres",
}
_SHAPE_OF = {name: shape for shape, names in _SHAPES.items() for name in names.split()} | {"": ""}
# How each free-text field begins, where we know.
_FREE_TEXT = dict.fromkeys(
    ["jobname", "comment", "admincomment", "systemcomment", "constraints", "extra", "stdin", "stdout", "stderr"], ""
) | {"workdir": "/", "submitline": r"/|\S*(?:sbatch|srun|salloc|scrontab)\b"}


class Layout:
    """The fields of one export. `needed` are those whose value must be beyond doubt."""

    def __init__(self, names: list[str], needed: Collection[str]) -> None:
        self.names = names
        self.free = [name in _FREE_TEXT for name in names]
        shapes = [_SHAPE_OF.get(name, _ANY) for name in names]
        self.plain_line = "^" + r"\|".join(shapes) + r"\n$"
        self._checks = [
            re.compile(f"(?:{_FREE_TEXT[name]}).*|" if name in _FREE_TEXT else shape, re.DOTALL)
            for name, shape in zip(names, shapes, strict=True)
        ]
        self._id_field = next((at for at, shape in enumerate(shapes) if shape == _ID), 0)
        # A command may well pipe into srun. It begins as early as it can, and no job is lost over it.
        self._sure_edges = {
            edge
            for at, name in enumerate(names)
            for edge in (at, at + 1)
            if name in needed and name != "submitline" and names[edge : edge + 1] != ["submitline"]
        }

    def begins_record(self, line: str) -> bool:
        pieces = line.split(DELIMITER)
        has_id = len(pieces) > self._id_field + 1 and re.fullmatch(_ID, pieces[self._id_field])
        return bool(has_id) or len(pieces) >= len(self.names) - 1

    def split_plainly(self, line: str) -> list[str] | None:
        """The fields of a line that has just enough of them, whatever their shapes."""
        pieces = line.split(DELIMITER)
        return pieces if len(pieces) == len(self.names) and re.fullmatch(_ID, pieces[self._id_field]) else None

    def split(self, record: str) -> list[str] | None:
        """The fields, or None if the record fits the header in no way, or in several that matter."""
        pieces = record.split(DELIMITER)
        extra = len(pieces) - len(self.names)
        if not 0 <= extra <= MOST_EXTRA_DELIMITERS:
            return None
        shifts = self._shifts(pieces, extra)
        if not all(shifts) or any(len(shifts[edge]) > 1 for edge in self._sure_edges):
            return None
        edges = [at + min(possible) for at, possible in enumerate(shifts)]
        return [DELIMITER.join(pieces[edges[at] : edges[at + 1]]) for at in range(len(self.names))]

    def _shifts(self, pieces: list[str], extra: int) -> list[set[int]]:
        """For each field, and the record's end: how many of the extra delimiters can lie before it."""
        shifts: list[set[int]] = []
        stretchy: list[set[int]] = []
        reached = {0}
        for at, check in enumerate(self._checks):
            fits = {shift for shift in reached if check.fullmatch(pieces[at + shift])}
            if not fits:
                return [fits]
            # An empty piece cannot begin a path or a command, so such a field ends there.
            anything = _FREE_TEXT.get(self.names[at]) == ""
            stretches = {shift for shift in fits if self.free[at] and (anything or pieces[at + shift])}
            shifts.append(fits)
            stretchy.append(stretches)
            reached = fits.union(range(min(stretches, default=extra + 1), extra + 1))
        shifts.append(reached & {extra})
        for at in reversed(range(len(self.names))):
            furthest = max(shifts[at + 1], default=-1)
            shifts[at] = shifts[at] & shifts[at + 1] | {shift for shift in stretchy[at] if shift <= furthest}
        return shifts
