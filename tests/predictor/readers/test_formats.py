"""What holds for every format."""

import bz2
import gzip
import lzma
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import log_writers
from jobrisk.predictor import JobriskError, read_jobs
from jobrisk.predictor.readers import raw, text
from log_writers import FORMATS, JOB, random_jobs

AWKWARD = ["a|b", "x,y", "two words", "蛋白质", "x JobState=FAILED", 'say "hi', "back\\", "two\nlines", "plain"]
HOLD_ANY_NAME = [
    name for name in FORMATS if name.startswith(("sacct", "squeue", "scontrol", "jobcomp", "qstat", "LSF"))
]


def assert_holds(table, jobs, lacking=()):
    expected = pd.DataFrame(jobs).drop(columns=list(lacking))
    times = {name: table[name].map(pd.Timestamp.timestamp) for name in ("submit", "start", "end")}
    assert table.assign(**times)[expected.columns].to_dict("records") == expected.to_dict("records")


@pytest.fixture
def tiny_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 701)
    monkeypatch.setattr(text, "_HEAD_BYTES", 2_000)
    monkeypatch.setattr(raw, "_BATCH_ROWS", 7)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("saved", ["plain", "CRLF and BOM", "CR", "trailing spaces", "no last line break"])
def test_jobs_read_back_equal(read, name, saved, caplog):
    (write, lacking), jobs = FORMATS[name], random_jobs(40, seed=len(name))
    content = write(jobs)
    content = {
        "plain": content,
        "CRLF and BOM": "\ufeff" + content.replace("\n", "\r\n"),
        "CR": content.replace("\n", "\r"),
        "trailing spaces": content.replace("\n", "  \n"),
        "no last line break": content.rstrip("\n"),
    }[saved]
    assert_holds(read(content), jobs, lacking)
    assert "Rejected" not in caplog.text


@pytest.mark.parametrize("name", FORMATS)
def test_awkward_names_and_block_edges_change_nothing(read, name, tiny_blocks):
    jobs = random_jobs(30, seed=1, names=AWKWARD if name in HOLD_ANY_NAME else ["app1"])
    assert_holds(read(FORMATS[name][0](jobs)), jobs, FORMATS[name][1])


@pytest.mark.parametrize("name", FORMATS)
def test_a_half_written_log_loses_at_most_its_last_job(read, name):
    (write, lacking), jobs = FORMATS[name], random_jobs(6, seed=2)
    whole, without_last = write(jobs), write(jobs[:-1])
    for cut in np.linspace(len(without_last), len(whole) - 1, 5).astype(int):
        found = read(whole[:cut])
        assert_holds(found[:5], jobs[:5], lacking)
        assert found["state"][5:].isin([jobs[5]["state"], "PENDING", "RUNNING"]).all()


@pytest.mark.parametrize("name", FORMATS)
def test_a_mutated_log_gives_a_table_or_our_error(read, name):
    content, random, tables = FORMATS[name][0](random_jobs(8, seed=3)).encode(), np.random.default_rng(len(name)), 0
    for _ in range(12):
        mutated = bytearray(content)
        for at in random.integers(len(mutated), size=random.integers(1, 6)):
            mutated[at : at + random.integers(3)] = random.choice(
                [b"\0", b"\n", b"\r", b'"', b"\xff", b"-", b"9" * 30, *b", | : ; = [ {".split()], 1
            )[0]
        try:
            tables += len(read(bytes(mutated))) > 0
        except JobriskError as error:
            assert "log" in str(error)
    assert tables


@pytest.mark.parametrize("name", FORMATS)
def test_one_odd_byte_loses_no_job(read, name):
    content = FORMATS[name][0]([JOB | {"partition": "q~"}]).encode().replace(b"~", b"\xe9")
    assert read(content)["partition"].item() == ("q1" if name == "SWF" else r"q\xe9")


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", True)]
)
def test_compressed_logs(read, compress):
    jobs = random_jobs(20, seed=4)
    assert_holds(read(compress(log_writers.lsf(jobs).encode())), jobs)


def test_a_folder_of_mixed_overlapping_exports_is_one_table(tmp_path):
    jobs = random_jobs(30, seed=5)
    (tmp_path / "2026").mkdir()
    (tmp_path / "2026" / "a.txt").write_text(log_writers.sacct(jobs[:15]))
    (tmp_path / "b.log").write_text(log_writers.jobcomp(jobs[10:25]))
    (tmp_path / "c.json").write_text(log_writers.sacct_json(jobs[20:]) + log_writers.sacct_json(jobs[:5]))
    (tmp_path / "quiet-day").touch()
    (tmp_path / ".notes").write_text("not a log")
    assert_holds(read_jobs(tmp_path, timezone="UTC"), jobs)


def test_the_format_can_be_named(read):
    content = "\n" * 10 + log_writers.lsf([JOB])
    with pytest.raises(JobriskError, match="no column name or log format"):
        read(content)
    assert_holds(read(content, input_format="lsf"), [JOB])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(
            log_writers.sacct([JOB]) + "x" * 5_000_000, "line 3: longer than the limit of 4,194,304", id="line"
        ),
        pytest.param(log_writers.sacct([JOB | {"name": "x" * 2_000_000}]), "line 2: field name is longer", id="field"),
        pytest.param('{"jobs": [' + "[" * 600 + "]" * 600 + "]}", "nested deeper than the limit of 500", id="deep"),
        pytest.param('{"jobs": [' + "[" * 1_000_000, "nested deeper than the limit of 500", id="deeper"),
        pytest.param(log_writers.sacct([JOB]).encode("utf-16"), "is not UTF-8 text", id="UTF-16"),
        pytest.param('{"nodes": []}', 'has no "jobs"', id="other JSON"),
    ],
)
def test_what_is_past_a_limit_or_no_log_is_refused(read, content, message):
    with pytest.raises(JobriskError, match=message):
        read(content)


def test_memory_does_not_follow_the_text(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 2**18)
    (tmp_path / "log").write_text(log_writers.pbs([JOB]) + f"01/31/2026 09:00:00;L;license;{'x' * 2_000}\n" * 10_000)
    read_jobs(tmp_path / "log")
    tracemalloc.start()
    try:
        assert len(read_jobs(tmp_path / "log")) == 1
        assert tracemalloc.get_traced_memory()[1] < (tmp_path / "log").stat().st_size / 2
    finally:
        tracemalloc.stop()
