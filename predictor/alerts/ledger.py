"""Which alerts have been printed and which mailed. It lasts across runs, and two runs at once agree."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from jobrisk.features.errors import JobriskError
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.alerts.alert import Alert

LEDGER = "alerts.sqlite"
_TABLES = """
    CREATE TABLE IF NOT EXISTS printed (user, cluster, submission, PRIMARY KEY (user, cluster, submission));
    CREATE TABLE IF NOT EXISTS mailed (user, cluster, submission, time, PRIMARY KEY (user, cluster, submission));
"""


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def first_sighting(self, alert: Alert) -> bool:
        return bool(self._database.execute("INSERT OR IGNORE INTO printed VALUES (?, ?, ?)", _key(alert)).rowcount)

    def claim_mail(self, alert: Alert, now: int, most_a_day: int) -> bool:
        """Whether it may be mailed. It is recorded first, so that a crash can lose a mail but never repeat one."""
        under_the_cap = "(SELECT count(*) FROM mailed WHERE user = ? AND time > ?) < ?"
        values = (*_key(alert), now, alert.user, now - DAY, most_a_day)
        claim = f"INSERT OR IGNORE INTO mailed SELECT ?, ?, ?, ? WHERE {under_the_cap}"
        return bool(self._database.execute(claim, values).rowcount)

    def release_mail(self, alert: Alert) -> None:
        self._database.execute("DELETE FROM mailed WHERE (user, cluster, submission) = (?, ?, ?)", _key(alert))


def _key(alert: Alert) -> tuple[str, str, str]:
    """Without the submission's time, which a requeue changes."""
    return alert.user, alert.cluster, alert.submission


@contextmanager
def opened(folder: Path) -> Iterator[Ledger]:
    path = folder / LEDGER
    try:
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        with closing(sqlite3.connect(path, timeout=60, isolation_level=None)) as database:
            database.executescript(_TABLES)
            yield Ledger(database)
    except (PermissionError, sqlite3.Error) as error:
        raise JobriskError(
            f"{path}: the record of alerts cannot be used: {getattr(error, 'strerror', None) or error}. "
            "If it is damaged, delete it; jobs that are running may then be mailed about again."
        ) from error
