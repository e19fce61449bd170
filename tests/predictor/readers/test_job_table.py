import gzip

import numpy as np
import pandas as pd
import pytest

from jobrisk.predictor import JobriskError, LabelPolicy, read_jobs
from jobrisk.predictor.output.tables import write_table

HEADER = "job_id,user,name,submit,end,state,cpus\n"
ROW = "{},u,relax,2026-01-31T09:00:00Z,2026-01-31T10:00:00Z,FAILED,4\n"
GOOD = "".join(ROW.format(number) for number in range(100, 140))


@pytest.mark.parametrize("name", ["jobs.csv", "jobs.csv.gz", "jobs.parquet"])
def test_what_is_written_reads_back_equal(site, tmp_path, name):
    awkward = [
        "=SUM(A1)",
        "'=x",
        "'plain",
        "-n",
        "a,b",
        'q"q',
        "two\nlines",
        "cr\rhere",
        "NA",
        "007",
        "蛋白质",
    ]
    jobs = read_jobs(site.head(len(awkward)).assign(name=awkward))
    write_table(jobs, tmp_path / name)
    pd.testing.assert_frame_equal(read_jobs(tmp_path / name), jobs)
    assert jobs["name"].tolist() == awkward


def test_no_csv_cell_is_a_formula(site, tmp_path):
    write_table(site.head(4).assign(name=["=1", "+1", "-1", "@x"]), tmp_path / "jobs.csv")
    assert pd.read_csv(tmp_path / "jobs.csv")["name"].tolist() == ["'=1", "'+1", "'-1", "'@x"]


def test_a_frame_as_pandas_reads_it_gives_the_same_table(site, tmp_path):
    write_table(site.head(200), tmp_path / "jobs.csv")
    frame = pd.read_csv(tmp_path / "jobs.csv")
    untouched = frame.copy()
    pd.testing.assert_frame_equal(read_jobs(frame), read_jobs(tmp_path / "jobs.csv"))
    pd.testing.assert_frame_equal(frame, untouched)


def test_a_folder_of_overlapping_files_is_one_table(site, tmp_path):
    write_table(site[:60], tmp_path / "a.csv")
    write_table(site[40:100], tmp_path / "b.parquet")
    pd.testing.assert_frame_equal(read_jobs(tmp_path), read_jobs(site[:100]))


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip(),
        lambda text: text + "\n,,,,,,\n",
        lambda text: text.replace("job_id,user", "JOB_ID, User").replace("FAILED", "failed"),
        lambda text: (
            text.replace("T09:00:00Z", " 10:00:00+01:00").replace("T10:00:00Z", " 10:00").replace(",4\n", ",4.0\n")
        ),
    ],
)
def test_other_spellings_give_the_same_table(read, saved):
    pd.testing.assert_frame_equal(read(saved(HEADER + GOOD)), read(HEADER + GOOD))


def test_one_odd_byte_loses_no_job(read):
    assert read((HEADER + ROW.format(1)).encode().replace(b"relax", b"r\xe9lax"))["name"].item() == r"r\xe9lax"


def test_unknown_sizes_are_missing(read):
    rows = (ROW.format(n).replace(",4\n", f",{size}\n") for n, size in enumerate(["0", "-1", "", "NA"]))
    assert read(HEADER + "".join(rows))["cpus"].isna().tolist() == [True] * 4


def test_without_start_times_the_state_alone_labels_even_after_conversion(read, tmp_path):
    write_table(read(HEADER + GOOD), tmp_path / "converted.csv")
    np.testing.assert_equal(LabelPolicy().labels(read_jobs(tmp_path / "converted.csv")), np.ones(40))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2026-01-31T09:00:00Z", "yesterday", "field submit should be a time such as .*, found 'yesterday'"),
        ("2026-01-31T09:00:00Z", "2026-02-30T09:00:00Z", "field submit should be a time"),
        ("2026-01-31T09:00:00Z", "2026-01-3", "field submit should be a time"),
        ("2026-01-31T09:00:00Z", "", "field submit is empty"),
        ("2026-01-31T10:00:00Z", "2026-01-30T10:00:00Z", "field end is before"),
        ("2026-01-31T10:00:00Z", "", "field end is empty"),
        (",u,", ",,", "field user is empty"),
        ("FAILED", "1", "field state should be a state"),
        (",4\n", ",many\n", "field cpus should be a whole number, found 'many'"),
        (",4\n", ",1e999\n", "field cpus should be a whole number"),
        (",4\n", ",1.024\n", "field cpus has a dot that could mark decimals or thousands"),
        ("FAILED", "FAI", "field state should be a state"),
        (",4\n", "\n", "does not have the header's 7 fields"),
    ],
)
def test_a_bad_row_is_named_and_alone_stops_nothing(read, caplog, old, new, message):
    above = HEADER + ROW.format(1).replace("relax", '"two\nlines"') + "\n"
    with pytest.raises(JobriskError, match=rf"log, line 5: {message}.* 2 of 3 rows are bad"):
        read(above + ROW.format(2).replace(old, new) * 2)
    assert len(read(above + ROW.format(2).replace(old, new) + GOOD)) == 41
    assert "line 5" in caplog.text


def test_an_unclosed_quote_cannot_swallow_jobs_in_silence(read):
    with pytest.raises(JobriskError, match="line 42"):
        read(HEADER + GOOD + ROW.format(1).replace("relax", '"open') + GOOD)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "the file is empty"),
        (b"job_id,user,submit\n1,u,2026-01-01\n", "line 1: missing column end, state"),
        (b"user,job_id,USER,submit,end,state\n", "column user appears twice"),
        (gzip.compress((HEADER + GOOD).encode())[:-20], "cannot be read"),
        (b"PAR1 but no more", "cannot be read"),
    ],
)
def test_a_bad_file_is_named(read, content, message):
    with pytest.raises(JobriskError, match=rf"log.*{message}"):
        read(content)


@pytest.mark.parametrize("separator", [",", "|"])
def test_mangled_files_give_a_table_or_our_error(read, separator):
    header = HEADER if separator == "," else "JobID,User,JobName,Submit,End,State,ReqCPUS\n"
    content, random, outcomes = (header + GOOD).replace(",", separator).encode(), np.random.default_rng(0), set()
    for _ in range(60):
        mangled = bytearray(content[: random.integers(1, len(content))])
        for at in random.integers(len(mangled), size=2):
            mangled[at] = random.choice(list(b'\0\n\r",|\xff9-:'))
        try:
            outcomes.add(type(read(bytes(mangled))))
        except JobriskError:
            outcomes.add(JobriskError)
    assert outcomes == {pd.DataFrame, JobriskError}
