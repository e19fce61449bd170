"""The files that a site installs beside its scheduler."""

import shutil
from pathlib import Path

from jobrisk.features.errors import JobriskError

_FILES = Path(__file__).with_name("hook_files")


def write_hooks(folder: Path) -> list[Path]:
    """A site edits these files, so one that differs is never overwritten."""
    sources = sorted(path for path in _FILES.iterdir() if path.is_file())
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for source in sources:
            if (target := folder / source.name).exists() and target.read_bytes() != source.read_bytes():
                raise JobriskError(f"{target}: exists, and differs. Name a new folder.")
        for source in sources:
            shutil.copyfile(source, folder / source.name)
            (folder / source.name).chmod(0o755 if source.read_bytes().startswith(b"#!") else 0o644)
    except OSError as error:
        raise JobriskError(f"{folder}: cannot be written: {error.strerror}") from error
    return [folder / source.name for source in sources]
