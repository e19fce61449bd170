"""However exports are split, repeated or cut, the history is that of the whole export once it has been seen."""

import random

import pandas as pd
import pytest

from jobrisk.features.schema import DTYPES, TIMES, as_of, seconds
from jobrisk.predictor import JobriskError, Predictor, read_jobs
from jobrisk.predictor.output.tables import with_iso_times
from jobrisk.predictor.readers.logs import read_records
from jobrisk.predictor.store import history
from jobrisk.predictor.store.history import History
from sites import messy_site, ordered

pytestmark = pytest.mark.usefixtures("bare_models")
COLUMNS = [name for name in DTYPES if name not in ("qos", "command", "array_id", "node_list", "start_unknown")]


def awkward_site(seed):
    """It has tasks under their parent's id, two users with one key, and a job that was requeued."""
    site = messy_site(seed, jobs=45).assign(cluster="north", array_id=None)
    site = site[site["start"].notna() | site["state"].isin(["PENDING", "CANCELLED"])]
    site = site.assign(job_id=site["job_id"] + "01", user=site["user"] + "nn")
    site = site.assign(**{name: site[name] + pd.Timedelta(seconds=17) for name in TIMES})
    ran, later = site.dropna(subset=["start", "end"]), pd.Timedelta(seconds=97)
    tasks = (
        ran[:4].assign(end=ran["end"] + later),
        ran[2:6].assign(start=ran["start"] + later, end=ran["end"] + 2 * later),
    )
    requeued = ran[6:7].assign(**{name: ran[name] + 1_000 * later for name in TIMES})
    return ordered(pd.concat([site, *tasks, requeued, ran[7:9].assign(user="zoe")]))


def text_of(jobs, columns):
    return with_iso_times(jobs[columns]).to_csv(index=False)


def exports_of(site, columns, draw):
    """Pieces of a site's log, and in some place among them the whole."""
    for _ in range(3):
        jobs = as_of(site, int(draw.choice(seconds(site["submit"])))) if draw.random() < 0.3 else site
        first = draw.randrange(len(jobs))
        piece = jobs[first : first + draw.choice([1, 5, 30])].sample(frac=1, random_state=first)
        text = text_of(piece, columns)
        last = text.splitlines()[-1]
        lost = draw.choice([0, 1, 1 + draw.randint(0, len(last.rpartition(",")[2])), draw.randint(1, len(last)), 2, 5])
        yield text[: len(text) - lost]


@pytest.mark.parametrize("last", COLUMNS)
def test_any_split_overlap_order_repetition_or_truncation(last, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "PART_JOBS", 30)
    draw = random.Random(last)
    site = awkward_site(draw.randrange(99))
    columns = [*(name for name in COLUMNS if name != last), last]
    whole, texts = text_of(site, columns), list(exports_of(site, columns, draw))
    texts += [whole, draw.choice(texts)]
    draw.shuffle(texts)
    (folder := tmp_path / "history").mkdir()
    stored, readable = History(folder), []
    for number, text in enumerate(texts):
        (path := tmp_path / f"{number}.csv").write_text(text)
        try:
            records = read_records(path, timezone="Europe/Paris")
        except JobriskError:
            assert text.count("\n") == 1, "only an export without one whole row may be refused"
        else:
            stored, readable = stored.add(records).history, [*readable, path]
    expected = read_jobs(tmp_path / f"{texts.index(whole)}.csv")
    assert len(expected) == len(site)
    updated = ordered(pd.concat(map(stored.read, stored.parts)))
    pd.testing.assert_frame_equal(updated[expected.columns], expected)
    pd.testing.assert_frame_equal(read_jobs(readable, timezone="Europe/Paris"), expected)


def local_csv(site, path, shape="%F %T"):
    site.assign(**{name: site[name].dt.strftime(shape) for name in TIMES}).to_csv(path, index=False)
    return path


def test_the_same_jobs_in_another_zone_are_refused_by_every_command(site, jobrisk, tmp_path):
    local_csv(site[:48], tmp_path / "local.csv")
    jobrisk("train", "local.csv", "--model", "m", "--timezone", "UTC")
    jobrisk("convert", "local.csv", "-o", "tokyo.csv", "--timezone", "Asia/Tokyo")
    for command in (
        ["update", "local.csv", "--model", "m", "--timezone", "Asia/Tokyo"],
        ["train", "tokyo.csv", "--model", "m"],
        ["convert", "local.csv", "tokyo.csv", "-o", "both.csv", "--timezone", "UTC"],
    ):
        assert "48 jobs appear twice, 9:00 hours apart" in jobrisk(*command, status=1).stderr
    assert Predictor(tmp_path / "m").manifest.jobs == 48
    jobrisk("train", "tokyo.csv", "--model", "m", "--replace")
    jobrisk("update", "local.csv", "--model", "m", "--timezone", "Asia/Tokyo")


@pytest.mark.parametrize("shapes", [("%F %T", "%F %H:%M"), ("%F %H:%M", "%F %T")])
def test_the_same_jobs_without_seconds_are_merged_and_the_seconds_kept(site, tmp_path, monkeypatch, shapes):
    monkeypatch.setattr(history, "PART_JOBS", 7)
    jobs = as_of(site, int(seconds(site["submit"])[47]))
    first, second = (local_csv(jobs, tmp_path / f"{at}.csv", shape) for at, shape in enumerate(shapes))
    predictor = Predictor.train(first, tmp_path / "m", timezone="UTC")
    predictor.update(second)
    pd.testing.assert_frame_equal(read_jobs(tmp_path / "m" / predictor.manifest.history_folder), read_jobs(jobs))


def test_a_cut_line_is_mended_even_if_it_reached_the_store_as_a_data_frame(tmp_path):
    text = "job_id,user,submit,end,state,time_limit\n1,u,1770000007,1770000099,FAILED,12:00:00\n"
    for name, content in (("whole", text), ("cut", text[:-4])):
        (tmp_path / name).write_text(content)
    predictor = Predictor.train(read_jobs(tmp_path / "cut"), tmp_path / "m")
    predictor.update(tmp_path / "whole")
    assert read_jobs(tmp_path / "m" / predictor.manifest.history_folder)["time_limit_s"].tolist() == [43_200]


def test_a_last_line_without_its_break_is_still_the_request_first_seen(tmp_path):
    (tmp_path / "queue.csv").write_text("job_id,user,submit,end,state,time_limit_s,name\n1,u,1770000007,,PENDING,60,a")
    (tmp_path / "ended.csv").write_text(
        "job_id,user,submit,end,state,time_limit_s\n1,u,1770000007,1770000099,FAILED,90\n"
    )
    merged = read_jobs([tmp_path / "queue.csv", tmp_path / "ended.csv"])
    assert merged[["name", "time_limit_s", "state"]].to_numpy().tolist() == [["a", 60, "FAILED"]]
