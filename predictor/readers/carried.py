"""What the readers remember from one log to the next. A store keeps it as JSON."""

from typing import TypedDict

import msgspec

from jobrisk.predictor.readers.rows import Row


class Deletion(TypedDict):
    by: str
    stamp: str
    time: str


class PbsEvents(TypedDict):
    unfinished: dict[str, Row]
    deletions: dict[str, Deletion]
    clock: list[str]
    """The latest moment that the log gave both in local time and in seconds since 1970, once there is one."""


class Carried(TypedDict, total=False):
    pbs: PbsEvents


def carried_from(content: bytes) -> Carried:
    """Raises ValueError for anything that the readers cannot have left."""
    carried = msgspec.json.decode(content, type=Carried)
    pbs = carried.get("pbs")
    if not pbs or len(pbs["clock"]) not in (0, 2) or not all(row.get("state") for row in pbs["unfinished"].values()):
        raise ValueError("it is not as jobrisk wrote it")
    return carried
