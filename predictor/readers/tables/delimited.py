"""Tables, and what sacct and squeue print: finds the header and the delimiter, and picks a splitter."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain

from jobrisk.features.errors import JobriskError
from jobrisk.features.schema import REQUIRED
from jobrisk.predictor.readers import other_output
from jobrisk.predictor.readers.options import Reading
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.slurm import jobs as slurm
from jobrisk.predictor.readers.tables import csv_records, sacct_fixed, sacct_marked, sacct_records
from jobrisk.predictor.readers.tables.columns import KNOWN, Header, plain
from jobrisk.predictor.readers.tables.sacct_layout import Layout
from jobrisk.predictor.readers.text import Text, last_line_where, valid_utf8

_USUAL_DELIMITERS = (",", ";", "\t", "|", "\x1f")
_LINES_ABOVE_HEADER = 50
_MOST_PATH_BYTES = 4_096
_WITHOUT_DIGITS = re.compile(rb"\n([^\d\n]{20,}+)(?=\n)")
_XDMOD = (
    "JobID,JobIDRaw,Cluster,Partition,{}Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,ExitCode,State,"
    "NNodes,NCPUS,ReqCPUS,ReqMem,{}ReqTRES,AllocTRES,Timelimit,NodeList,JobName"
)
_XDMOD_ORDERS = [_XDMOD.format(*extra).split(",") for extra in (("QOS,", ""), ("", "ReqGRES,"), ("", ""))]


def is_header(line: str) -> bool:
    return _best_split(line, KNOWN)[0] >= 3 or sacct_marked.header_in(line) is not None


def read(text: Text, reading: Reading) -> Iterator[RawLog]:
    lines = text.head_lines(_LINES_ABOVE_HEADER)
    known = KNOWN.union(map(plain, (reading.get("columns") or {}).values()))
    splits = [_best_split(line, known) for line in lines]
    marked = [sacct_marked.header_in(line) is not None for line in lines]
    # Below a header with all that we need, a better one is a user's text.
    at = max(range(len(lines)), key=lambda at: len(REQUIRED) if marked[at] else min(splits[at][0], len(REQUIRED)))
    recognised, delimiter, names = splits[at]
    if marked[at]:
        text.skip_lines(at)
        return sacct_marked.read(text, reading)
    if (rule := sacct_fixed.rule_line(lines[: at + 2] if recognised >= len(REQUIRED) else lines)) is not None:
        return sacct_fixed.read(text, rule, reading)
    if recognised < len(REQUIRED) or not delimiter.strip(" "):
        other_output.refuse(text.source, "\n".join(lines[: at + 2] if recognised >= 3 else lines[:5]))
    fields = [field.partition("%")[0] for field in reading.get("fields") or ()]
    if recognised < 3 and (headerless := _without_header(lines, [fields] if fields else _XDMOD_ORDERS, bool(fields))):
        (delimiter, names), at = headerless, 0
    elif recognised == 0 or not delimiter.strip(" "):
        raise JobriskError(_not_a_table(text.source, lines))
    else:
        text.skip_lines(at + 1)
        lines = lines[at + 1 :]
    return _batches(text, Header(names, f"{text.source}, line {at + 1}", reading), delimiter, lines, reading)


def _best_split(line: str, known: frozenset[str]) -> tuple[int, str, list[str]]:
    """How many column names the line holds at most, with which delimiter, and all its cells."""
    unusual = re.match(r"[A-Za-z][A-Za-z_]*([^A-Za-z]{1,16})[A-Za-z]", line)
    best = (0, ",", [line])
    others = [*(unusual.groups() if unusual else ()), *re.findall(r"^\w+(~\w{6,32}~)", line)]
    # `|#` is a delimiter of its own, but `, ` and `,"` are a comma.
    for delimiter in [*(other for other in others if not re.search(r'[ "_]', other)), *_USUAL_DELIMITERS, *others]:
        cells = line.split(delimiter)
        if len(delimiter) == 1 and '"' in line and len(line) < csv.field_size_limit() and "\r" not in line:
            cells = (
                next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter not in '" ' else []
            )
        if (recognised := len(known.intersection(map(plain, cells[:1_000])))) > best[0]:
            best = recognised, delimiter, cells
    return best


def _without_header(lines: list[str], orders: Sequence[list[str]], given: bool) -> tuple[str, list[str]] | None:
    """The delimiter and field order that fit the most lines. Fields that were given need only be as many."""

    def fit(choice: tuple[str, list[str]]) -> tuple[int, int]:
        layout = Layout([plain(name) for name in choice[1]], (), choice[0])
        as_many = sum(line.count(choice[0]) + 1 == len(choice[1]) for line in lines)
        return sum(layout.split(line) is not None for line in lines), as_many * given

    unusual = re.match(r"[\w.+]+(~\w{6,32}~|[^\w./-]{1,16})\w", lines[0])
    delimiters = (*_USUAL_DELIMITERS, *(unusual.groups() if unusual else ()))
    best = max(((delimiter, names) for delimiter in delimiters for names in orders), key=fit)
    return best if any(fit(best)) or given else None


def _not_a_table(source: str, lines: list[str]) -> str:
    if any(re.match(r"\s*JOBID\s", line) for line in lines):
        return (
            f"{source}: squeue's aligned output cuts names and lacks SUBMIT_TIME. Export with: {slurm.SQUEUE_COMMAND}"
        )
    return (
        f"{source}, line 1: no column name or log format that jobrisk knows. For sacct output without a header, give "
        f"--fields; for other column names, --column OURS=THEIRS; or export with: {slurm.SACCT_COMMAND}"
    )


def _refuse_other_header(block: bytes, first: int, header: Header, source: str) -> None:
    """Below the header of another export joined to this one, the columns would be shifted."""
    for match in _WITHOUT_DIGITS.finditer(block):
        recognised, _, names = _best_split(match[1].decode(), KNOWN)
        if recognised >= len(REQUIRED) and list(map(plain, names)) != header.keys:
            line = first + block.count(b"\n", 0, match.end())
            raise JobriskError(f"{source}, line {line}: a second header has other columns. Give each export as a file.")


def _batches(text: Text, header: Header, delimiter: str, lines: list[str], reading: Reading) -> Iterator[RawLog]:
    """Slurm quotes nothing. Its output, saved again by a spreadsheet, is CSV."""
    unquoted = sacct_records.Splitter(header, delimiter)
    chosen = reading.get("input_format")
    from_slurm = header.is_sacct and (not any(lines) or any(map(unquoted.is_record, lines)) or delimiter in "|\x1f")
    from_slurm = len(delimiter.encode()) > 1 or (chosen != "table" if chosen else from_slurm)

    def last_record(block: bytes) -> int:
        if not from_slurm or not (at := last_line_where(block, unquoted.is_record)):
            return csv_records.last_record(block)
        # Half a record casts doubt on those that follow, so they stay in one block.
        near = max(at - _MOST_PATH_BYTES, 0)
        stray = last_line_where((b"" if near else b"\n") + block[near:at], lambda line: not unquoted.is_record(line))
        return last_line_where(block[: near + stray - (not near)], unquoted.is_record) if stray else at

    # An empty batch first, so that a missing column is reported at once, and even if there are no rows.
    yield csv_records.split(b"", 1, header, ",")
    for first, whole in (blocks := text.blocks(last_record)):
        whole = valid_utf8(whole)
        marked = sacct_marked.first_header(whole) if from_slurm else None
        block = whole[:marked]
        _refuse_other_header(block, first, header, text.source)
        requoted = len(delimiter.encode()) == 1 and (block[:1] == b'"' or f'{delimiter}"'.encode() in block)
        ways = [csv_records.split(block, first, header, delimiter)] if requoted or not from_slurm else []
        # A quote after a delimiter may also be part of a command or a comment.
        if from_slurm and not (ways and _lost(ways[0]) == 0):
            ways.append(unquoted.split(block, first, unfinished=text.unfinished_line is not None))
        forged = any(rejection.reason == sacct_records.FORGED for rejection in ways[-1].rejections)
        yield ways[-1] if forged else min(ways, key=_lost)
        if marked is not None:
            yield from sacct_marked.read(text, reading, chain([(first + block.count(b"\n"), whole[marked:])], blocks))


def _lost(raw: RawLog) -> int:
    return sum(len(rejection.lines) for rejection in raw.rejections)
