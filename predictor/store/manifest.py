"""manifest.json: what a store holds, and which files hold it."""

import json
import re
from dataclasses import asdict, dataclass, field
from datetime import datetime
from functools import cache
from importlib import metadata
from typing import Any

import msgspec

from jobrisk.features.errors import JobriskError
from jobrisk.features.schema import iso
from jobrisk.models.records import MODEL_VERSION, FitRecord
from jobrisk.models.schedule import Window
from jobrisk.models.settings import Settings
from jobrisk.predictor.store.history import Part
from jobrisk.predictor.store.partitions import Partition

FORMAT_VERSION = 5
OUR_NAMES = re.compile(r"(history|jobs|clusters|model|manifest|carried|predictions)-[0-9a-f]{16}(\.[a-z]+)?")
_LIBRARIES = ("joblib", "lightgbm", "numpy", "pandas", "pyarrow", "rapidfuzz", "scikit-learn")


class NewerFormatError(JobriskError):
    pass


@cache
def installed() -> dict[str, str]:
    """What a fitted model depends on: the libraries' versions, and the declared version of our own models."""
    return {name: metadata.version(name) for name in _LIBRARIES} | {"jobrisk's models": str(MODEL_VERSION)}


@dataclass(frozen=True, kw_only=True)
class Manifest:
    settings: Settings
    timezone: str
    trained_at: int
    history_folder: str
    parts: tuple[Part, ...] = ()
    replaced_folders: tuple[str, ...] = ()
    """Earlier histories that could not be merged in. They stay until `train --replace`."""
    windows: tuple[FitRecord, ...] = ()
    """Each window that was fitted. The last one serves."""
    slurm_read_until: dict[str, int] = field(default_factory=dict)
    """For each cluster that `--slurm` has read: the newest event fetched from it, by that cluster's clock."""
    carried_file: str = ""
    """What the readers remember for the next log, such as the PBS jobs that a later deletion may name."""
    scheduler: str = "slurm"
    """Whose log had the newest job. Advice is given in its directives."""
    partitions: dict[str, tuple[Partition, ...]] = field(default_factory=dict)
    """For each cluster that `--slurm` has read."""
    predictions_file: str = ""
    """What the serving models predicted for the jobs of the last weeks."""
    updates: tuple[int, ...] = ()
    """For each of the last few updates that brought news, up to when it made the history complete."""
    # The rest describes the cache.
    libraries: dict[str, str] = field(default_factory=dict)
    schedule: tuple[Window, ...] = ()
    clusters_file: str = ""
    model_file: str = ""
    model_sha256: str = ""

    def check(self) -> Manifest:
        """Raises ValueError unless it has a window, and names only files inside the store."""
        if not (self.windows and self.schedule):
            raise ValueError("it lists no window")
        names = self.history_folder, self.clusters_file, self.model_file, *(part.file for part in self.parts)
        for name in (*names, *filter(None, [self.carried_file, self.predictions_file])):
            if not OUR_NAMES.fullmatch(name):
                raise ValueError(f"{name!r} is not a store file")
        return self

    @property
    def jobs(self) -> int:
        return sum(part.jobs for part in self.parts)

    @property
    def span(self) -> tuple[int, int]:
        if not self.parts:
            return self.trained_at, self.trained_at
        return self.parts[0].first_submit, max(part.last_event for part in self.parts)

    def model_age(self, now: int) -> int:
        """The seconds since the serving window began."""
        began = max((window.start for window in self.schedule if window.start <= now), default=now)
        return now - min(max(began, self.span[0]), now)

    def to_json(self) -> str:
        content = asdict(self)
        content["windows"] = [window.to_dict() for window in self.windows]
        span = {"jobs": self.jobs, "from": iso(self.span[0]), "to": iso(self.span[1])}
        return json.dumps({"format_version": FORMAT_VERSION, "data": span, **content}, indent=1)

    @classmethod
    def from_json(cls, text: bytes) -> Manifest:
        """Raises ValueError for anything but a whole manifest."""
        try:
            content = json.loads(text)
            if content["format_version"] > FORMAT_VERSION:
                raise NewerFormatError(f"it has format version {content['format_version']}: upgrade jobrisk")
            manifest = msgspec.convert(_migrated(content), cls).check()
            if manifest.jobs != content["data"]["jobs"]:
                raise ValueError(f"its parts have {manifest.jobs:,} jobs, not {content['data']['jobs']}")
            return manifest
        except NewerFormatError:
            raise
        except KeyError as error:
            raise ValueError(f"field {error} is missing") from error
        except (TypeError, AttributeError, JobriskError, msgspec.ValidationError) as error:
            raise ValueError(error) from error


def _migrated(content: dict[str, Any]) -> dict[str, Any]:
    """The fields of `Manifest`, from a file of any format. What an earlier format lacks takes its default."""
    for window in content["windows"]:
        window["start"] = int(datetime.fromisoformat(window["start"]).timestamp())
    if content["format_version"] < 4:
        # It was the threshold of the best F1, which no warning should go by.
        content["windows"] = [window | {"threshold": None} for window in content["windows"]]
    if content["format_version"] < 3:
        # It was one time for all clusters, by this machine's clock. The history shows better where to resume.
        content.pop("slurm_read_until", None)
    return content
