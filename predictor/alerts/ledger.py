"""Which alerts have been printed and which mailed. It lasts across runs, and runs take turns."""

import fcntl
import os
import sqlite3
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jobrisk.features.errors import JobriskError
from jobrisk.features.timeline import LOST_AFTER_S
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.alerts.alert import Alert, Key, Sighting
from jobrisk.predictor.store.folder import LEDGER, LEDGER_LOCK

MOST_TRIES = 2
"""Of a mail that may or may not have gone."""
KEPT_S = 365 * DAY
_TABLE = """
    CREATE TABLE IF NOT EXISTS alerts (
        user, cluster, submission, name, submit, until,
        printed DEFAULT 0, mail DEFAULT 'unsent', mailed_at, tries DEFAULT 0,
        PRIMARY KEY (user, cluster, submission)
    )
"""
# Up to 0.5.0 there were two tables, which knew a job by its id alone.
_MIGRATION = [
    f"""INSERT OR IGNORE INTO alerts (user, cluster, submission, until, printed, mail, mailed_at)
        SELECT user, cluster, submission, time + {LOST_AFTER_S}, 1, 'done', time FROM mailed""",
    """INSERT OR IGNORE INTO alerts (user, cluster, submission, until, printed)
        SELECT user, cluster, submission, :now, 1 FROM printed""",
    "DROP TABLE mailed",
    "DROP TABLE printed",
]
_IS_KEY = "(user, cluster, submission) = (?, ?, ?)"
_ENTRIES = "SELECT user, cluster, submission, name, submit, until FROM alerts"
# These mean only that a run is writing, or was killed while it wrote. The next run mends that.
_PASSING = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_READONLY)


class Ledger:
    """A mail is `unsent`, `sending` from just before sendmail is started until it has answered, and then `done`."""

    def __init__(self, database: sqlite3.Connection, now: int) -> None:
        self._database, self._now = database, now

    def recognise(self, listed: Iterable[Sighting], alerts: Iterable[Alert]) -> None:
        """Forget each job whose id has passed to another, and make an entry for each new alert.

        Slurm gives a requeued job a new submission time. But that lies within the life of its last run, whereas a
        reused id comes later, or with another name.
        """
        parts: dict[Key, list[Sighting]] = defaultdict(list)
        for each in listed:
            parts[each.key].append(each)
        with self._database as database:
            for user, cluster, submission, name, submit, until in database.execute(_ENTRIES).fetchall():
                if (key := (user, cluster, submission)) not in parts:
                    continue
                same = [
                    each.until
                    for each in parts[key]
                    if each.submit == submit or (each.submit <= until and name in (None, each.name))
                ]
                if same:
                    database.execute(f"UPDATE alerts SET until = ? WHERE {_IS_KEY}", (max(until, *same), *key))
                else:
                    database.execute(f"DELETE FROM alerts WHERE {_IS_KEY}", key)
            database.execute("DELETE FROM alerts WHERE until < ?", (min(self._now, time.time()) - KEPT_S,))
            for alert in alerts:
                last = max(parts[alert.key], key=lambda each: each.until)
                database.execute(
                    "INSERT OR IGNORE INTO alerts (user, cluster, submission, name, submit, until) "
                    "VALUES (?, ?, ?, ?, ?, ?)",
                    (*alert.key, last.name, last.submit, last.until),
                )

    def is_printed(self, alert: Alert) -> bool:
        return bool(self._database.execute(f"SELECT printed FROM alerts WHERE {_IS_KEY}", alert.key).fetchone()[0])

    def may_mail(self, alert: Alert, most_a_day: int) -> bool:
        (mail,) = self._database.execute(f"SELECT mail FROM alerts WHERE {_IS_KEY}", alert.key).fetchone()
        of_the_day = "SELECT count(*) FROM alerts WHERE user = ? AND mail != 'unsent' AND mailed_at > ?"
        (mails,) = self._database.execute(of_the_day, (alert.user, self._now - DAY)).fetchone()
        return bool(mail == "unsent" and mails < most_a_day)

    def mails_in_doubt(self) -> Iterator[tuple[Key, bool]]:
        """Those that an earlier run began and did not finish, and whether each may be sent again. Each comes once."""
        found = "SELECT user, cluster, submission, tries FROM alerts WHERE mail = 'sending'"
        for user, cluster, submission, tries in self._database.execute(found).fetchall():
            yield (key := (user, cluster, submission)), (again := tries < MOST_TRIES)
            self._set(key, "mail = ?", "unsent" if again else "done")

    def note_printed(self, alert: Alert) -> None:
        self._set(alert.key, "printed = 1")

    def note_sending(self, alert: Alert) -> None:
        self._set(alert.key, "mail = 'sending', tries = tries + 1, mailed_at = ?", self._now)

    def note_refused(self, alert: Alert) -> None:
        self._set(alert.key, "mail = 'unsent', tries = tries - 1")

    def note_done(self, alert: Alert) -> None:
        self._set(alert.key, "mail = 'done'")

    def _set(self, key: Key, changes: str, *values: object) -> None:
        with self._database as database:
            database.execute(f"UPDATE alerts SET {changes} WHERE {_IS_KEY}", (*values, *key))


class UnusableLedgerError(JobriskError):
    def __init__(self, path: Path, problem: object) -> None:
        super().__init__(
            f"{path}: the record of alerts cannot be used, so `watch` raises none: {problem}. "
            "If it is damaged, delete it; jobs that are running may then be mailed about again."
        )


@contextmanager
def opened(folder: Path, now: int) -> Iterator[Ledger]:
    """It waits for any other run, so a mail that is `sending` was left so by one that has ended."""
    path = folder / LEDGER
    try:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        lock = os.fdopen(os.open(folder / LEDGER_LOCK, os.O_RDWR | os.O_CREAT, 0o600))
    except OSError as error:
        raise UnusableLedgerError(error.filename, error.strerror) from error
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            with closing(sqlite3.connect(path, timeout=60, autocommit=False)) as database:
                with database:
                    tables = _checked_tables(database)
                    for statement in [_TABLE, *(_MIGRATION if {"mailed", "printed"} <= tables else ())]:
                        database.execute(statement, {"now": now})
                yield Ledger(database, now)
        except sqlite3.Error as error:
            raise UnusableLedgerError(path, error) from error


def require_usable(folder: Path) -> None:
    """It changes nothing. Only the store's owner may open the record, so it tells nobody else anything."""
    path = folder / LEDGER
    if not path.exists():
        return
    if os.access(folder, os.W_OK) and not os.access(path, os.R_OK | os.W_OK):
        raise UnusableLedgerError(path, "the store's owner may not write it")
    if not os.access(path, os.R_OK):
        return
    if not path.stat().st_size:
        raise JobriskError(
            f"{path}: the record of alerts is empty, so jobs that are running may be mailed about again."
        )
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            _checked_tables(database)
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _PASSING:
            raise UnusableLedgerError(path, error) from error


def _checked_tables(database: sqlite3.Connection) -> set[str]:
    if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        raise sqlite3.DatabaseError(verdict)
    tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}
    if "alerts" in tables:
        database.execute(_ENTRIES).fetchall()
    return tables
