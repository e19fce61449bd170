"""Which pieces of a line from sacct or squeue belong to which field.

Slurm escapes nothing, so a name or path may hold the delimiter or a newline. The shapes of the other
fields show where such text ends.
"""

import re
from collections.abc import Collection

MOST_EXTRA_DELIMITERS = 1_000

# In these shapes, ~ is any one character of a field.
_ID = r"\d+(?:[_+.]~*)?"
_SHAPES = {
    _ID: "jobid jobidraw",
    r"[A-Z_]{2,}\+?(?: by ~*)?": "state",
    r"(?:\d+:\d+)?": "exitcode derivedexitcode",
    r"(?:\d~*|Unknown|None|N/A)": "submit eligible start end submittime starttime endtime",
    r"(?:\d~*|UNLIMITED|Partition_Limit|INVALID|NOT_SET)?": "timelimit timelimitraw elapsed elapsedraw",
    r"(?:\d~*)?": (
        "uid gid dbindex associd priority reqcpus ncpus alloccpus reqnodes nnodes allocnodes ntasks reqmem "
        "cputime cputimeraw totalcpu usercpu systemcpu maxrss wckeyid qosraw consumedenergyraw "
        "arrayjobid nodes cpus minmemory restartcount"
    ),
    r"\d~*": "suspended",
    r"(?:[\w/:.-]+=~*)?": "reqtres alloctres tresalloc tresusageintot",
}
_SHAPE_OF = {name: shape for shape, names in _SHAPES.items() for name in names.split()} | {"": ""}
# How each free-text field begins, where we know.
_FREE_TEXT = {
    **dict.fromkeys(["jobname", "name", "comment", "admincomment", "systemcomment", "constraints", "features"], ""),
    **dict.fromkeys(["extra", "stdin", "stdout", "stderr", "command"], ""),
    "workdir": "/",
    "submitline": r"/|\S*(?:sbatch|srun|salloc|scrontab)\b",
}
_COMMA_LISTS = {"partition": r"\w", "nodelist": r"\w"}
_COMMANDS = ("submitline", "command")


def is_free_text(name: str) -> bool:
    return name in _FREE_TEXT


class Layout:
    """The fields of one export, by their plain names. `needed` are those whose value must be beyond doubt."""

    def __init__(self, names: list[str], needed: Collection[int], delimiter: str) -> None:
        self.names, self.delimiter = names, delimiter
        self._beginnings = _FREE_TEXT | (_COMMA_LISTS if delimiter == "," else {})
        self.free = [name in self._beginnings for name in names]
        edge = "".join(f"\\x{ord(character):02x}" for character in delimiter if character.isascii())
        character = f"[^{edge if len(delimiter) == 1 else ''}\\n]"
        shapes = [_SHAPE_OF.get(name, "~*").replace("~", character) for name in names]
        self.plain_line = "^" + edge.join(shapes) + r"\n$"
        self._checks = [
            re.compile(f"(?:{self._beginnings[name]}).*|" if free else shape, re.DOTALL)
            for name, free, shape in zip(names, self.free, shapes, strict=True)
        ]
        self._id_field = next((at for at, name in enumerate(names) if _SHAPE_OF.get(name) == _ID), 0)
        # A command may well pipe into srun. It begins as early as it can, and no job is lost over it.
        self._sure_edges = {
            edge
            for at in needed
            for edge in (at, at + 1)
            if names[at] not in _COMMANDS and names[edge : edge + 1] != ["submitline"]
        }

    def _has_id(self, pieces: list[str]) -> bool:
        return bool(self._checks[self._id_field].fullmatch(pieces[self._id_field].strip()))

    def begins_record(self, line: str) -> bool:
        pieces = line.split(self.delimiter)
        return (len(pieces) > self._id_field + 1 and self._has_id(pieces)) or len(pieces) >= len(self.names) - 1

    def split_plainly(self, line: str) -> list[str] | None:
        """The fields of a line that has just enough of them, whatever their shapes."""
        pieces = line.split(self.delimiter)
        return pieces if len(pieces) == len(self.names) and self._has_id(pieces) else None

    def split(self, record: str) -> list[str] | None:
        """The fields, or None if the record fits the header in no way, or in several that matter."""
        pieces = record.split(self.delimiter)
        extra = len(pieces) - len(self.names)
        if not 0 <= extra <= MOST_EXTRA_DELIMITERS:
            return None
        shifts = self._shifts(pieces, extra)
        if not all(shifts) or any(len(shifts[edge]) > 1 for edge in self._sure_edges):
            return None
        edges = [at + min(possible) for at, possible in enumerate(shifts)]
        return [self.delimiter.join(pieces[edges[at] : edges[at + 1]]) for at in range(len(self.names))]

    def is_head_of(self, line: str, following: str) -> bool:
        """Whether the line stops inside a user's text, of which the following line could be the rest."""
        return not self._fits(line) and self._fits(f"{line}\n{following}")

    def _fits(self, record: str) -> bool:
        pieces = record.split(self.delimiter)
        extra = len(pieces) - len(self.names)
        return 0 <= extra <= MOST_EXTRA_DELIMITERS and all(self._shifts(pieces, extra))

    def is_tail_of(self, line: str, fields: list[str]) -> bool:
        """Whether the line could end a user's text in a record such as `fields`, and go on with Slurm's own."""
        last_time = max(
            (at for at, name in enumerate(self.names) if name in ("submit", "submittime", "end")), default=0
        )
        heads = (self.delimiter.join(fields[: at + 1]) for at in range(last_time) if self.free[at])
        return any(self.split(head + line) for head in heads)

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
            anything = self._beginnings.get(self.names[at]) == ""
            stretches = {shift for shift in fits if self.free[at] and (anything or pieces[at + shift])}
            # Only a job that never started still lists several partitions.
            if self.names[at] == "partition" and not {"Unknown", "None assigned", "N/A"}.intersection(pieces):
                stretches = set()
            shifts.append(fits)
            stretchy.append(stretches)
            reached = fits.union(range(min(stretches, default=extra + 1), extra + 1))
        shifts.append(reached & {extra})
        for at in reversed(range(len(self.names))):
            furthest = max(shifts[at + 1], default=-1)
            shifts[at] = shifts[at] & shifts[at + 1] | {shift for shift in stretchy[at] if shift <= furthest}
        return shifts
