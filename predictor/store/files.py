"""Store files: private, written once under a fresh name, and read only if nobody else could have written them."""

import os
import pwd
import re
import secrets
import shlex
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from jobrisk.features.errors import JobriskError

TRUSTED_USERS = "JOBRISK_TRUSTED_USERS"
SINCE_FORMAT_4 = ("peak_mem_mb", "reason")
"""The columns that a part of the history lacks if it was written earlier."""
_ROW_GROUP = 8_192


class DamagedStoreError(JobriskError):
    def __init__(self, path: Path, problem: object) -> None:
        super().__init__(f"{path}: the model store is damaged ({problem}). Restore it, or run `jobrisk train` again.")
        self.path, self.problem = path, problem


def fresh_name(kind: str, suffix: str = "") -> str:
    return f"{kind}-{secrets.token_hex(8)}{suffix}"


def exists(path: Path) -> bool:
    """`Path.exists` also says no where the caller may not look. This raises there."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def how_to_own(folder: Path) -> str:
    return f"Have root make its folder: install -d -o {user_name(os.geteuid())} {shlex.quote(str(folder.absolute()))}"


def require_trusted(path: Path, status: os.stat_result) -> None:
    named = re.split(r"[,\s]+", os.environ.get(TRUSTED_USERS, ""))
    if status.st_uid not in (0, os.geteuid()) and not {owner := user_name(status.st_uid), str(status.st_uid)} & {
        *named
    }:
        problem = (
            f"it belongs to {owner}, not to you or root. Ask the server with --socket, or run the command as {owner}, "
            f"or set {TRUSTED_USERS}={owner} if you trust {owner} to run code as you."
        )
    elif status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        problem = "others may write to it (if nobody has, run chmod -R go-w on the store)"
    else:
        return
    raise JobriskError(f"{path}: refusing an untrusted model store, as loading one runs code: {problem}")


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """The open file is what is checked, so it cannot be swapped after the check."""
    try:
        with path.open("rb") as file:
            require_trusted(path, os.fstat(file.fileno()))
            yield file
    except PermissionError:
        raise
    except (OSError, ValueError, pa.ArrowException, msgspec.DecodeError) as error:
        raise DamagedStoreError(path, getattr(error, "strerror", None) or error) from error


@contextmanager
def creating(path: Path) -> Iterator[BinaryIO]:
    """A new file, readable by whoever may read its folder, and on disk when the block ends."""
    mode = path.parent.stat().st_mode & 0o644
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        os.fchmod(file.fileno(), mode)
        yield file
        file.flush()
        os.fsync(file.fileno())


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_by_user(path: Path, frame: pd.DataFrame) -> None:
    """Parquet sorted by user, so that one user's rows can be read without the rest."""
    table = pa.Table.from_pandas(frame, preserve_index=False).replace_schema_metadata().sort_by("user")
    with creating(path) as file:
        pyarrow.parquet.write_table(table, file, row_group_size=_ROW_GROUP, write_page_checksum=True)


def read_by_user(path: Path, users: Sequence[str] | None = None, columns: list[str] | None = None) -> pd.DataFrame:
    """`users` are sorted; None means everyone."""
    if users is None:
        return _read(path, columns, None)
    # Arrow skips row groups by a range, but not by a long list.
    user, (first, last) = pc.field("user"), (users[0], users[-1]) if users else ("", "")
    return _read(path, columns, (user >= first) & (user <= last) & user.isin(pa.array(users, pa.large_string())))


def read_table_of(path: Path, dtypes: Mapping[str, str], users: Sequence[str] | None = None) -> pd.DataFrame:
    """A table that must have just these columns."""
    table = read_by_user(path, users)
    with suppress(TypeError, ValueError):
        if set(table) == set(dtypes):
            return table.astype({name: kind for name, kind in dtypes.items() if table[name].dtype != kind})
    raise DamagedStoreError(path, "it has other columns than it should")


def read_unfinished(path: Path, columns: list[str]) -> pd.DataFrame:
    """The jobs without an end. Most parts have none, which their statistics tell at no cost."""
    return _read(path, columns, pc.field("end").is_null())


def _read(path: Path, columns: list[str] | None, rows: pc.Expression | None) -> pd.DataFrame:
    # Arrow gets a file of its own. A worker thread that still holds a Python object at exit aborts the process.
    with reading(path) as checked, pa.OSFile(f"/dev/fd/{checked.fileno()}") as file:
        parquet = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
        if columns:
            names = parquet.schema_arrow.names
            if lacking := set(columns).difference(names, SINCE_FORMAT_4):
                raise ValueError(f"it has no column {min(lacking)}")
            columns = [name for name in columns if name in names]
        if rows is None:
            table = parquet.read(columns)
        else:
            table = pyarrow.parquet.read_table(file, columns=columns, filters=rows, page_checksum_verification=True)
        frame: pd.DataFrame = table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)
        return frame
