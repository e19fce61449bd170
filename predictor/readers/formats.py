"""Which reader a text needs."""

import re
from collections.abc import Callable, Iterator

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.predictor.readers import swf
from jobrisk.predictor.readers.grid_engine import accounting as grid_engine
from jobrisk.predictor.readers.grid_engine import qacct
from jobrisk.predictor.readers.lsf import accounting as lsf
from jobrisk.predictor.readers.options import DATE_ORDERS, INPUT_FORMATS, InputFormat, Reading
from jobrisk.predictor.readers.pbs import accounting as pbs_accounting
from jobrisk.predictor.readers.pbs import qstat as qstat_json
from jobrisk.predictor.readers.raw import RawLog
from jobrisk.predictor.readers.slurm import json_output as slurm_json
from jobrisk.predictor.readers.slurm import keyed as slurm_keyed
from jobrisk.predictor.readers.tables import columns, delimited
from jobrisk.predictor.readers.text import Text
from jobrisk.predictor.readers.times import zone_name

# Each format's mark, which one of the first lines begins with, and its reader. The rest are delimited tables.
_FORMATS: dict[InputFormat, tuple[str, Callable[[Text], Iterator[RawLog]]]] = {
    "qstat-json": (r'\s*\{\s*"(?:timestamp|pbs_version|pbs_server|Jobs)"', qstat_json.read),
    "slurm-json": (rf'(?!{grid_engine.JSON_MARK})\s*\{{\s*"', slurm_json.read),
    "jobcomp": (r"JobId=\d+ UserId=", slurm_keyed.read_jobcomp),
    "scontrol": (r"JobId=\d|No jobs in the system", slurm_keyed.read_scontrol),
    "pbs": (pbs_accounting.OPENING, pbs_accounting.read),
    "lsf": (lsf.OPENING, lsf.read),
    "sge": (grid_engine.MARK, grid_engine.read),
    "qacct": (qacct.MARK, qacct.read),
    "swf": (r"; *(?:Version|Computer|UnixStartTime):|[ \t]*\d+(?:[ \t]+-?[\d.]+){17}\s*$", swf.read),
}
_SCHEDULERS = {
    **dict.fromkeys(["sacct", "squeue", "slurm-json", "jobcomp", "scontrol"], "slurm"),
    **dict.fromkeys(["qstat-json", "pbs"], "pbs"),
    **dict.fromkeys(["sge", "qacct"], "grid-engine"),
    "lsf": "lsf",
}
_LINES_TRIED = 5


def check(reading: Reading) -> None:
    if unknown := reading.keys() - Reading.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    for name, choices in (("input_format", INPUT_FORMATS), ("date_order", DATE_ORDERS)):
        if reading.get(name) not in (None, *choices):
            raise ArgumentError(f"{name} should be one of {', '.join(choices)}, found {reading.get(name)!r}")
    if timezone := reading.get("timezone"):
        zone_name(timezone)
    columns.check(reading.get("columns") or {})


def read(text: Text, reading: Reading) -> Iterator[RawLog]:
    if "\0" in text.head[:8] or text.head[257:262] == "ustar":
        raise JobriskError(f"{text.source}: is not UTF-8 text. Unpack an archive, or save a spreadsheet as CSV UTF-8.")
    name = reading.get("input_format") or _recognised(text)
    for raw in _FORMATS[name][1](text) if name in _FORMATS else delimited.read(text, reading):
        raw.scheduler = _SCHEDULERS.get(name, raw.scheduler)
        yield raw


def _recognised(text: Text) -> InputFormat:
    """A log may begin in the middle of a record. Below a table's header, though, lines are users' text."""
    start = 0
    for line in text.head_lines(_LINES_TRIED):
        for name, (mark, _) in _FORMATS.items():
            if re.compile(mark, re.MULTILINE).match(text.head, start):
                return name
        if delimited.is_header(line):
            break
        start = text.head.find("\n", start) + 1
    return "table"
