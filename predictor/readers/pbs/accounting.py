"""The accounting logs of PBS Pro, OpenPBS and Torque: one event a line, `time;type;id;key=value ...`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor.readers.carried import Deletion
from jobrisk.predictor.readers.pbs import jobs as pbs
from jobrisk.predictor.readers.raw import RawLog, in_batches
from jobrisk.predictor.readers.rows import Row, as_earlier_run
from jobrisk.predictor.readers.text import Text, rejoined

OPENING = r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d(?:\.\d+)?;[A-Za-z];"
_ASKED = {f"Resource_List.{name}": name for name in pbs.RESOURCES}
_USED = {f"resources_used.{name}": name for name in pbs.LIMITS}
_PLAIN = (
    "user",
    "account",
    "project",
    "jobname",
    "queue",
    "ctime",
    "qtime",
    "start",
    "end",
    "exec_host",
    "Exit_status",
)
_ONLY_IN_PRO = ("project", "run_count", "exec_vnode", "Resource_List.select")
_KEYS = frozenset([*_PLAIN, *_ONLY_IN_PRO, *_ASKED, *_USED])
# PBS quotes the account, but not the quotes inside it. What follows the account shows where it ends.
_ACCOUNT = re.compile(r""" account=(["'])(.*)\1(?= (?:project|accounting_id|jobname)=)""", re.DOTALL)
_QUOTED = re.compile(r""" ([\w.-]+)=(["'])(.*?)\2(?= |$)""")
# Only a name goes on past a space, up to the next key.
_PAIR = re.compile(rf" ({'|'.join(map(re.escape, sorted(_KEYS)))})=((?<=jobname=)\S*(?: [^\s=]++(?!=))*|\S*)")
_IN_USERS_TEXT = re.compile(rf"{OPENING}[^;]*;user=.* (?:account|project|jobname)=")
_WHOLE_VALUE = re.compile(r"(?:=\d{10}|=\d+:\d\d:\d\d|Exit_status=0|run_count=\d+| )$")
_WHOLE_USAGE = re.compile(r" resources_used.walltime=| run_count=")
_REQUESTOR = re.compile(r"requestor=([^@\s]+)")
_LONGEST_KILL = timedelta(days=1)
_ZONE_STEP_S, _WIDEST_ZONE_S, _LOGGING_DELAY_S = 900, 14 * HOUR, 2


def read(text: Text) -> Iterator[RawLog]:
    log = _Log(text)
    yield from in_batches(((line[0], line) for line in _records(text)), log.row, "PBS accounting")
    # Each of these was counted as skipped when its line was read.
    for raw in in_batches(((0, row) for row in log.left_over()), lambda row: row, "PBS accounting"):
        raw.skipped = -len(raw.columns)
        yield raw


def _records(text: Text) -> Iterator[tuple[int, str]]:
    """A record's ending without its beginning shows that the line before it was a user's text."""
    held = None
    for number, line in rejoined(text.lines(), _breaks_off, _begins_record):
        if held:
            yield (held[0], "") if ";" not in line and " queue=" in line and " ctime=" in line else held
        held = number, line
    if held:
        yield held


def _breaks_off(line: str) -> object:
    return " queue=" not in line and _IN_USERS_TEXT.match(line)


def _begins_record(line: str) -> object:
    """One with two queues has taken on the ending of a record that broke off."""
    return re.match(OPENING, line) and line.count(" queue=") < 2


class _Log:
    """A deletion names only the job, so it is matched with the job's other events, in this file or another."""

    def __init__(self, text: Text) -> None:
        self._text = text
        carried = text.carried.setdefault("pbs", {"unfinished": {}, "deletions": {}, "clock": []})
        self._unfinished, self._deletions, self._clock = carried["unfinished"], carried["deletions"], carried["clock"]
        self._queued_here: set[str] = set()
        self._ended_here: set[str] = set()
        self._last_stamp = ""

    def row(self, numbered: tuple[int, str]) -> Row | None:
        number, line = numbered
        stamp, event, job, message = line.split(";", 3)
        if event not in ("Q", "S", "R", "E", "D", "A"):
            return None
        self._last_stamp = stamp
        if event in "DA":
            self._delete(job, stamp, message)
            return None
        if (identity := pbs.identity(job)) is None:
            return None
        if number == self._text.unfinished_line:
            message = self._whole_part(event, job, message)
        fields = _fields(message)
        if seconds := fields.get({"Q": "qtime", "S": "start"}.get(event, "end")):
            self._clock[:] = stamp, seconds
        if "user" not in fields and event != "E":
            return self._bare(event, job, stamp)
        asked = {name: fields[key] for key, name in _ASKED.items() if key in fields}
        row = identity | pbs.request(asked) | _submission(fields)
        if event == "Q":
            earlier = self._bare(event, job, stamp)
            self._unfinished[job] = row | {"state": "PENDING"}
            self._queued_here.add(job)
            return earlier
        row |= {"start": fields.get("start"), "node_list": pbs.hosts(fields.get("exec_host")), "state": "RUNNING"}
        if event == "S":
            self._unfinished[job] = row
            return row
        used = {name: fields[key] for key, name in _USED.items() if key in fields}
        pro, deleted_by = not fields.keys().isdisjoint(_ONLY_IN_PRO), self._deleted_by(job, stamp)
        status = int(fields["Exit_status"] if event == "E" else fields.get("Exit_status", -3))
        row |= pbs.outcome(status, asked, used, pro=pro, owner=fields["user"], deleted_by=deleted_by)
        row["end"] = fields["end"]
        if event == "R":
            return self._rerun(job, row)
        self._unfinished.pop(job, None)
        self._deletions.pop(job, None)
        self._ended_here.add(job)
        return row

    def left_over(self) -> Iterator[Row]:
        """The jobs that wait at the end of the file, and those that a deletion ended without an E record."""
        for job, deletion in list(self._deletions.items()):
            # A forced deletion of a running job leaves no E record, but any other may be waiting for one.
            overdue = self._is_long_past(deletion)
            waiting = job in self._unfinished and self._unfinished[job]["state"] != "RUNNING"
            if (waiting or overdue) and (row := self._cancelled(job)):
                yield row
        for job, row in self._unfinished.items():
            if job in self._queued_here and row["state"] == "PENDING":
                yield row

    def _is_long_past(self, deletion: Deletion) -> bool:
        try:
            return _moment(self._last_stamp) - _moment(deletion["stamp"]) > _LONGEST_KILL
        except ValueError:
            return False

    def _whole_part(self, event: str, job: str, message: str) -> str:
        """What can be trusted of a last line without a line break. The outcome comes last in a record."""
        whole = message if _WHOLE_VALUE.search(message) else message.rpartition(" ")[0]
        fields = _fields(whole)
        if event in "QS":
            enough = ("ctime" if event == "Q" else "start") in fields or message.startswith("queue=")
        else:
            by_status_alone = int(fields["Exit_status"]) <= pbs.SHELL_SIGNALLED and job not in self._deletions
            enough = by_status_alone or bool(_WHOLE_USAGE.search(whole))
        if not enough:
            raise ValueError(message)
        return whole

    def _bare(self, event: str, job: str, stamp: str) -> Row | None:
        """What an event tells without its fields, which Torque leaves out of Q and R records."""
        if event == "Q":
            self._ended_here.discard(job)
            reused = job in self._deletions and _moment(self._deletions[job]["stamp"]) < _moment(stamp)
            return self._cancelled(job) if reused else None
        if event == "R" and (row := self._unfinished.get(job)) and row["state"] == "RUNNING":
            return self._rerun(job, row | {"end": self._time(stamp)})
        return None

    def _rerun(self, job: str, run: Row) -> Row:
        self._unfinished[job] = run | dict.fromkeys(("start", "end", "node_list", "exit_code"), None)
        self._unfinished[job]["state"] = "REQUEUED"
        return as_earlier_run(run | {"state": "NODE_FAIL" if run["state"] == "NODE_FAIL" else "REQUEUED"})

    def _delete(self, job: str, stamp: str, message: str) -> None:
        """The first request tells who ended the job. Torque also logs requests for jobs that have ended."""
        if job not in self._ended_here:
            requestor, first = _REQUESTOR.match(message), self._deletions.get(job)
            by = first["by"] if first and first["stamp"] != stamp else requestor[1] if requestor else ""
            self._deletions[job] = {"by": by, "stamp": stamp, "time": self._time(stamp)}

    def _deleted_by(self, job: str, stamp: str) -> str | None:
        deletion = self._deletions.get(job)
        if not deletion and "[" in job:
            deletion = self._deletions.get(re.sub(r"\[\d+\]", "[]", job))
        # Files may be given in any order.
        return deletion["by"] if deletion and _moment(deletion["stamp"]).date() <= _moment(stamp).date() else None

    def _cancelled(self, job: str) -> Row | None:
        deletion, row = self._deletions.pop(job), self._unfinished.pop(job, None)
        return row and row | {"state": "CANCELLED", "end": deletion["time"]}

    def _time(self, stamp: str) -> str:
        """A stamp is in the server's zone, which the records around it usually show."""
        moment = _moment(stamp)
        if self._clock and self._clock[1].isdecimal():
            ahead = _moment(self._clock[0]).timestamp() - int(self._clock[1])
            zone = round(ahead / _ZONE_STEP_S) * _ZONE_STEP_S
            if abs(ahead - zone) <= _LOGGING_DELAY_S and abs(zone) <= _WIDEST_ZONE_S:
                return str(int(moment.timestamp()) - zone)
        return f"{moment:%Y-%m-%d %H:%M:%S}"


def _moment(stamp: str) -> datetime:
    """The local time of a stamp, as if the zone were UTC."""
    return datetime.fromisoformat(f"{stamp[6:10]}-{stamp[:2]}-{stamp[3:5]}{stamp[10:19]}").replace(tzinfo=UTC)


def _submission(fields: dict[str, str]) -> Row:
    """ctime is when the job was made. qtime moves on with each queue that it is routed to."""
    return {
        "user": fields["user"],
        "account": pbs.account(fields.get("account"), fields.get("project")),
        "partition": fields.get("queue"),
        "name": fields.get("jobname"),
        "submit": fields.get("ctime") or fields.get("qtime"),
    }


def _fields(message: str) -> dict[str, str]:
    """Quoted values are set aside whole. If a key still comes twice, users' text has forged one."""
    message, pairs = f" {message}", []
    if (account := _ACCOUNT.search(message)) and " ctime=" in message[account.end() :]:
        pairs.append(("account", account[2]))
        message = message[: account.start()] + message[account.end() :]
    if '"' in message or "'" in message:
        pairs += [(key, value) for key, _, value in _QUOTED.findall(message) if key in _KEYS]
        message = _QUOTED.sub("", message)
    pairs += _PAIR.findall(message)
    fields = dict(pairs)
    if len(fields) < len(pairs) and len(fields) < len(set(pairs)):
        raise ValueError("a key is repeated")
    return fields
