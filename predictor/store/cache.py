"""The fitted model and the cluster table. Both can be rebuilt from the history."""

import hashlib
import io
from dataclasses import replace
from pathlib import Path

import joblib

from jobrisk.features.clustering import CLUSTER_COLUMNS, Clusters
from jobrisk.features.encoding import Encoder
from jobrisk.features.errors import JobriskError
from jobrisk.models.target import Fit
from jobrisk.predictor.store import files
from jobrisk.predictor.store.manifest import Manifest, installed


class StaleCacheError(JobriskError):
    def __init__(self, folder: Path, why: str) -> None:
        super().__init__(f"{folder}: {why}. The history is intact: run `jobrisk update --model {folder}` to rebuild.")


class OtherVersionError(StaleCacheError):
    pass


def model_bytes(folder: Path, manifest: Manifest) -> bytes:
    """The model file, once it is known to be whole and to match what is installed."""
    if changed := [name for name, version in installed().items() if manifest.libraries.get(name) != version]:
        raise OtherVersionError(folder, f"the model was fitted with another version of {', '.join(changed)}")
    try:
        with files.reading(folder / manifest.model_file) as file:
            content = file.read()
        if hashlib.sha256(content).hexdigest() == manifest.model_sha256:
            return content
    except files.DamagedStoreError:
        pass
    raise StaleCacheError(folder, f"{manifest.model_file} is damaged or missing")


def load_fit(folder: Path, manifest: Manifest) -> Fit:
    return Fit(joblib.load(io.BytesIO(model_bytes(folder, manifest))), manifest.windows[-1])


def save_fit(folder: Path, manifest: Manifest, fit: Fit) -> Manifest:
    content, name = io.BytesIO(), files.fresh_name("model", ".joblib")
    joblib.dump(fit.models, content)
    with files.creating(folder / name) as file:
        file.write(content.getbuffer())
    return replace(
        manifest,
        windows=(*(window for window in manifest.windows if window.start < fit.record.start), fit.record),
        libraries=installed(),
        model_file=name,
        model_sha256=hashlib.sha256(content.getbuffer()).hexdigest(),
    )


def load_encoder(folder: Path, manifest: Manifest, users: list[str] | None = None) -> Encoder:
    """With the clusters of some users, who are in order, or else of all."""
    try:
        clusters = Clusters(files.read_table_of(folder / manifest.clusters_file, CLUSTER_COLUMNS, users))
    except files.DamagedStoreError as error:
        raise StaleCacheError(folder, f"{manifest.clusters_file} is damaged or missing") from error
    return Encoder(manifest.settings.policy, manifest.settings.clustering, clusters)


def save_clusters(folder: Path, manifest: Manifest, clusters: Clusters) -> Manifest:
    name = files.fresh_name("clusters", ".parquet")
    files.write_by_user(folder / name, clusters.table)
    return replace(manifest, clusters_file=name)
