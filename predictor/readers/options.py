"""What a caller can say about how to read logs."""

from collections.abc import Mapping, Sequence
from typing import Literal, TypedDict, get_args

type DateOrder = Literal["dmy", "mdy", "ymd"]
type InputFormat = Literal[
    "table", "sacct", "squeue", "slurm-json", "scontrol", "jobcomp", "pbs", "qstat-json", "lsf", "sge", "qacct", "swf"
]
DATE_ORDERS, INPUT_FORMATS = get_args(DateOrder.__value__), get_args(InputFormat.__value__)


class Reading(TypedDict, total=False):
    timezone: str | None
    """The zone of times that name none. Default: this machine's."""
    input_format: InputFormat | None
    """Default: recognised from each file's content."""
    fields: Sequence[str] | None
    """The fields of an export without a header."""
    columns: Mapping[str, str] | None
    """Our name for a column, to the table's."""
    date_order: DateOrder | None
    """For dates such as 01/02/2026 or 26-07-20, when the file does not settle it."""
