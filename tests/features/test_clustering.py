import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from jobrisk.features import clustering as keys
from jobrisk.features.encoding import Encoder, encode
from jobrisk.features.labels import LabelPolicy
from sites import table


def texts(*values):
    return pa.array(values)


@pytest.mark.parametrize(
    ("name", "pattern", "letters"),
    [
        ("Relax_12", "relax_#", "relax"),
        ("cfd1024.sh", "cfd#.sh", "cfdsh"),
        ("12_345", "#_#", "#_#"),
        ("蛋白质_7", "蛋白质_#", "蛋白质"),
        ("Größe-2", "größe-#", "größe"),
        ("ci-3fa9c01-build", "ci-#-build", "cibuild"),
        ("job_123e4567-e89b-12d3-a456-426614174000", "job_#", "job"),
        ("wrf_2026-01-31T09:00:00", "wrf_#", "wrf"),
        ("wrf_31Jan2026", "wrf_#", "wrf"),
        ("decoder3", "decoder#", "decoder"),
    ],
)
def test_name_keys(name, pattern, letters):
    assert keys.patterns(texts(name))[0].as_py() == pattern
    assert keys.letters(texts(pattern))[0].as_py() == letters


@pytest.mark.parametrize(
    ("path", "key"),
    [("/proj/2026/Run_1/", "/proj/#/run"), ("/a//1_b_2c/.x", "/a/bc/x"), ("/数据/x1", "/数据/x"), ("/", "")],
)
def test_path_keys(path, key):
    assert keys.path_letters(texts(path))[0].as_py() == key


def numbered(jobs, kind, clustering="fuzzy"):
    return pd.factorize(encode(jobs, clustering=clustering).group(kind))[0].tolist()


def in_turn(column, *values):
    return table(*({column: value, "submit": at} for at, value in enumerate(values)))


@pytest.mark.parametrize(
    ("clustering", "expected"), [("fuzzy", [0, 0, 0, 1]), ("keys", [0, 0, 1, 2]), ("off", [0, 1, 2, 3])]
)
def test_clustering_joins_near_misses(clustering, expected):
    names = ["assemble_1", "Assemble-2", "assemblev3", "render"]
    assert numbered(in_turn("name", *names), "application", clustering) == expected
    assert numbered(in_turn("workdir", *(f"/p/{name}" for name in names)), "application", clustering) == expected


def test_a_long_shared_prefix_does_not_join_directories():
    jobs = in_turn("workdir", *(f"/scratch/projects/materials/{end}" for end in ("a/md", "a/scf", "b/md")))
    assert numbered(jobs, "path_cluster") == [0, 1, 2]
    assert numbered(jobs, "parent") == [0, 0, 1]


def test_users_share_no_cluster():
    jobs = table({"user": "a", "name": "relax", "workdir": "/p"}, {"user": "b", "name": "relax", "workdir": "/p"})
    for kind in ("name", "name_pattern", "name_cluster", "dir", "path_cluster", "parent", "application", "request"):
        assert numbered(jobs, kind) == [0, 1]


def test_without_a_name_the_request_is_the_application():
    assert numbered(in_turn("cpus", 4, 8, 4), "application") == [0, 1, 0]


def test_a_key_of_the_same_second_cannot_draw_a_job_from_an_older_cluster():
    jobs = table({"name": "abcdefghij"}, {"name": "aacdefghxy", "submit": 9}, {"name": "abcdefghxy", "submit": 9})
    assert numbered(jobs, "name_cluster") == [0, 1, 0]


@pytest.mark.parametrize("seed", range(5))
def test_clusters_depend_on_neither_later_jobs_nor_the_order_of_arrival(seed, monkeypatch):
    monkeypatch.setattr(keys, "NEWEST_CLUSTERS", 6)
    random = np.random.default_rng(seed)
    names = ("".join(random.choice(list("abc"), 6)) for _ in range(200))
    jobs = table(*({"name": name, "user": random.choice(["a", "b"]), "submit": random.integers(80)} for name in names))
    whole = encode(jobs).group("name_cluster")
    assert 10 < len(set(whole)) < jobs["name"].nunique()

    early = jobs[jobs["submit"] < jobs["submit"][120]]
    np.testing.assert_equal(encode(early).group("name_cluster"), whole[: len(early)])

    known = Encoder(LabelPolicy(), "fuzzy", keys.Clusters())
    for _, batch in jobs.groupby(random.integers(4, size=len(jobs))):
        known = known.knowing(batch)
    stored = Encoder(LabelPolicy(), "fuzzy", keys.Clusters(known.clusters.table))
    assert stored.knowing(jobs).clusters is stored.clusters
    for encoder in (known, stored):
        np.testing.assert_equal(encoder.jobs(jobs).group("name_cluster"), whole)


@pytest.mark.parametrize("clustering", ["keys", "off"])
def test_only_fuzzy_clustering_pays_for_fuzzy_matching(clustering, monkeypatch):
    monkeypatch.delattr(keys.process, "extractOne")
    assert numbered(in_turn("name", "relax", "relaxed"), "name_cluster", clustering) == [0, 1]
    with pytest.raises(AttributeError):
        numbered(in_turn("name", "relax", "relaxed"), "name_cluster")
