"""Files, folders and standard input, opened and decompressed."""

import bz2
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa

from jobrisk.features.errors import ArgumentError, JobriskError

type Source = str | os.PathLike[str] | pd.DataFrame
type Logs = Source | Iterable[Source]

STDIN = Path("-")
PARQUET = b"PAR1"
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}


def site_name(jobs: pd.DataFrame, logs: Logs | None = None) -> str:
    """For a report's title: the clusters that the jobs name, or else the name of their one file."""
    if names := jobs["cluster"].value_counts().index.tolist():
        return ", ".join(name[:40] for name in names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")
    sources = [] if logs is None else [logs] if isinstance(logs, str | os.PathLike | pd.DataFrame) else list(logs)
    named = len(sources) == 1 and not isinstance(sources[0], pd.DataFrame) and Path(sources[0]) != STDIN
    return Path(str(sources[0])).name.partition(".")[0] if named else ""


def sources_in(logs: Logs) -> list[Path | pd.DataFrame]:
    """A folder stands for the files in and below it, by name, without the hidden ones."""
    found: list[Path | pd.DataFrame] = []
    for log in [logs] if isinstance(logs, str | os.PathLike | pd.DataFrame) else logs:
        if isinstance(log, pd.DataFrame):
            found.append(log)
        elif not isinstance(log, str | os.PathLike) or isinstance(logs, Mapping):
            raise ArgumentError(f"expected a path or a data frame, found a {type(logs).__name__}")
        elif (path := Path(log)) != STDIN and path.is_dir():
            if not (files := _files_below(path)):
                raise JobriskError(f"{path}: the folder has no files")
            found += files
        else:
            found.append(path)
    if not found:
        raise JobriskError("no log was given")
    return found


def _files_below(folder: Path) -> list[Path]:
    def refuse(error: OSError) -> None:
        raise JobriskError(f"{error.filename}: cannot be read: {error.strerror}")

    paths = (Path(parent, name) for parent, _, names in os.walk(folder, onerror=refuse) for name in names)
    return sorted(path for path in paths if "/." not in f"/{path.relative_to(folder)}")


def name_of(source: Path | pd.DataFrame) -> str:
    return (
        "the data frame" if isinstance(source, pd.DataFrame) else "standard input" if source == STDIN else str(source)
    )


def is_packed(content: bytes) -> bool:
    """Whether it is compressed or Parquet, and so may unpack to far more than its size."""
    return content.startswith((*_DECOMPRESSORS, PARQUET))


def for_arrow(content: bytes | pa.Buffer) -> pa.BufferReader:
    """A copy that Arrow owns. If one of its threads still holds a Python object at exit, the process aborts."""
    copy = pa.BufferOutputStream()
    copy.write(content)
    return pa.BufferReader(copy.getvalue())


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with ExitStack() as stack:
            file: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(path.open("rb"))
            stream = file if isinstance(file, io.BufferedReader) else io.BufferedReader(io.BytesIO(file.read()))
            for magic, decompress in _DECOMPRESSORS.items():
                if stream.peek(len(magic)).startswith(magic):
                    stream = stack.enter_context(io.BufferedReader(decompress(stream)))
            yield stream
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        raise JobriskError(f"{name_of(path)}: cannot be read: {getattr(error, 'strerror', None) or error}") from error
