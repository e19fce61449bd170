"""The store's folder: one writer at a time, and a new state that appears all at once.

No file is ever changed. A writer adds files, replaces the manifest in one rename, and only then
removes the files that it no longer names. Readers take no lock.
"""

import fcntl
import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

from jobrisk.features.errors import JobriskError
from jobrisk.models.settings import Settings
from jobrisk.predictor.readers.carried import Carried, carried_from
from jobrisk.predictor.store import files
from jobrisk.predictor.store.files import DamagedStoreError
from jobrisk.predictor.store.history import History
from jobrisk.predictor.store.manifest import OUR_NAMES, Manifest, NewerFormatError

MANIFEST = "manifest.json"
LOCK = "lock"
LEDGER, LEDGER_LOCK = "alerts.sqlite", "alerts.lock"
LOST_CARRIED = (
    "A PBS job that was deleted while it waited may stay pending in the store. To mend that, give `jobrisk update` "
    "the logs of the last weeks again."
)
_FIXED_NAMES = (LOCK, LEDGER, LEDGER_LOCK)
_log = logging.getLogger(__name__)


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def history(self, manifest: Manifest) -> History:
        return History(self.folder / manifest.history_folder, manifest.parts)

    def manifest(self) -> Manifest:
        path = self.folder / MANIFEST
        if not files.exists(path):
            raise JobriskError(f"{self.folder}: no model store here (no {MANIFEST}). Make one with `jobrisk train`.")
        files.require_trusted(self.folder, self.folder.stat())
        try:
            with files.reading(path) as file:
                return Manifest.from_json(file.read())
        except NewerFormatError as error:
            raise NewerFormatError(f"{path}: {error}") from error

    def read[Result](self, task: Callable[[Manifest], Result], *, even_if_damaged: bool = False) -> Result:
        """Run `task` on the current state, and again on the next if a writer removed its files meanwhile.

        It does not begin if a part of the history is missing or cut, unless `even_if_damaged`.
        """
        with self._os_errors("read"):
            manifest = self.manifest()
            while True:
                try:
                    self._require_trusted(manifest)
                    for part in () if even_if_damaged else manifest.parts:
                        self.history(manifest).require_in_place(part)
                    return task(manifest)
                except JobriskError:
                    manifest, tried = self.manifest(), manifest
                    if manifest == tried:
                        raise

    def _require_trusted(self, manifest: Manifest) -> None:
        for name in (manifest.history_folder, manifest.clusters_file, manifest.model_file):
            with suppress(FileNotFoundError):
                files.require_trusted(self.folder / name, (self.folder / name).stat())

    def whole_history(self, manifest: Manifest) -> History:
        """Once every part of it has been read."""
        history = self.history(manifest)
        for part in history.parts:
            history.require_whole(part)
        return history

    def require_a_place(self) -> None:
        """Asked before a long reading, so that a service account without a folder does not learn of it afterwards."""
        with self._os_errors("written"):
            nearest = next(path for path in (self.folder, *self.folder.absolute().parents) if files.exists(path))
        if nearest != self.folder and not os.access(nearest, os.W_OK):
            raise JobriskError(f"{self.folder}: the model store cannot be made. {files.how_to_own(self.folder)}")

    def create(self) -> None:
        """Make the folder, private to its owner, unless it is a store already."""
        with self._os_errors("written"):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.require_owner()
            names = [path.name for path in self.folder.iterdir()]
            others = [name for name in names if not OUR_NAMES.fullmatch(name) and name not in _FIXED_NAMES]
            # A history shows that it is one, whatever has been lost from it or put beside it.
            if self.histories() or (MANIFEST in names and len(others) < len(names)):
                files.require_trusted(self.folder, self.folder.stat())
                return
            if others:
                raise JobriskError(f"{self.folder}: holds {min(others)} and is no model store. Name a new folder.")
            self.folder.chmod(0o700)

    def new_history(self) -> History:
        folder = self.folder / files.fresh_name("history")
        folder.mkdir(mode=0o700)
        folder.chmod(self.folder.stat().st_mode & 0o2755)
        return History(folder)

    def timezone(self) -> str | None:
        """That of the store in the folder, if there is one."""
        with suppress(JobriskError, OSError):
            return self.manifest().timezone
        return None

    def settings(self) -> Settings:
        """Those of the store in the folder, or else the defaults."""
        with suppress(JobriskError, OSError):
            return self.manifest().settings
        return Settings()

    def carried(self) -> Carried:
        """What the readers remembered at the end of the last log, if that can be had."""
        with suppress(JobriskError):
            return self.read(lambda manifest: self.carried_in(manifest.carried_file), even_if_damaged=True)
        with suppress(JobriskError, OSError):
            return self.carried_in(self.newest("carried"))
        return {}

    def carried_in(self, name: str) -> Carried:
        if not name:
            return {}
        with files.reading(self.folder / name) as file:
            return carried_from(file.read())

    def with_carried(self, manifest: Manifest, carried: Carried) -> Manifest:
        """A damaged file is given up, since nothing can mend it."""
        try:
            if self.carried_in(manifest.carried_file) == carried or not carried:
                return manifest
        except DamagedStoreError as error:
            _log.warning(f"{error.path} is damaged. {LOST_CARRIED}")
        if not carried:
            return replace(manifest, carried_file="")
        with files.creating(path := self.folder / files.fresh_name("carried", ".json")) as file:
            file.write(json.dumps(carried).encode())
        return replace(manifest, carried_file=path.name)

    def histories(self) -> list[Path]:
        """Every folder of history, whether or not the manifest names it."""
        return self._of_kind("history")

    def newest(self, kind: str) -> str:
        """The name of the newest file of a kind, if there is one. It stands in for a lost manifest's word."""
        return max(self._of_kind(kind), key=os.path.getmtime, default=Path()).name

    def _of_kind(self, kind: str) -> list[Path]:
        # `glob` would pass over a folder that it fails to list.
        ours = (path for path in self.folder.iterdir() if OUR_NAMES.fullmatch(path.name))
        return sorted(path for path in ours if path.name.startswith(f"{kind}-"))

    def ages(self, manifest: Manifest, now: int) -> tuple[int, int]:
        """The seconds since the serving window began, and since the last event on record up to `now`."""
        last_event = self.history(manifest).last_event(now)
        return manifest.model_age(now), now - (min(manifest.trained_at, now) if last_event is None else last_event)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Wait for other writers. Afterwards, whatever happened, tidy up to match the manifest."""
        with self._os_errors("written"), self._lock_file() as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            try:
                yield
            finally:
                with suppress(JobriskError, OSError):
                    self.read(self._remove_unnamed)

    def _lock_file(self) -> IO[str]:
        self.require_owner()
        return os.fdopen(os.open(self.folder / LOCK, os.O_RDWR | os.O_CREAT, 0o600))

    def require_owner(self) -> None:
        """Even root would leave files that the owner could not read."""
        if (owner := self.folder.stat().st_uid) != os.geteuid():
            name = files.user_name(owner)
            raise JobriskError(
                f"{self.folder}: belongs to {name}, and only its owner writes a store: use sudo -u {name}"
            )

    def commit(self, manifest: Manifest) -> None:
        draft = self.folder / files.fresh_name("manifest", ".json")
        with files.creating(draft) as file:
            file.write(manifest.to_json().encode())
        files.sync_folder(self.folder)
        draft.replace(self.folder / MANIFEST)
        files.sync_folder(self.folder)

    def _remove_unnamed(self, manifest: Manifest) -> None:
        named = {manifest.history_folder, *manifest.replaced_folders, manifest.clusters_file, manifest.model_file}
        named.update([manifest.carried_file, manifest.predictions_file], (part.file for part in manifest.parts))
        for path in [*self.folder.iterdir(), *(self.folder / manifest.history_folder).iterdir()]:
            if OUR_NAMES.fullmatch(path.name) and path.name not in named:
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    @contextmanager
    def _os_errors(self, done: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            problem = f"{self.folder}: the model store cannot be {done}: {error.strerror or error}"
            if isinstance(error, PermissionError) and done == "read":
                problem += ". Ask the server with --socket, or have the owner share it with a group: chmod -R g+rX"
            raise JobriskError(problem) from error
