"""Tables as people export and save them."""

import csv
import io

import pandas as pd
import pytest

import log_writers
from jobrisk.predictor import JobriskError
from jobrisk.predictor.readers import text

TIMES = ("submit", "start", "end")
JOBS = pd.DataFrame(log_writers.random_jobs(60, seed=0, names=["a,b", "c;d", 'say "hi"', "two\nlines", "plain"]))
JOBS[list(TIMES)] = JOBS[list(TIMES)].apply(pd.to_datetime, unit="s")
CLEAN = JOBS.to_csv(index=False)
SMALL = "job_id,user,state,submit,end\n1,u,FAILED,{},{}\n"


def with_times(shape):
    return JOBS.assign(**{name: JOBS[name].dt.strftime(shape) for name in TIMES}).to_csv(index=False)


def padded(table):
    return "".join(
        ", ".join(f'"{cell}" ' if cell else "" for cell in (c.replace('"', '""') for c in row)) + "\n"
        for row in csv.reader(io.StringIO(table))
    )


SPELLINGS = {
    "semicolons": JOBS.to_csv(index=False, sep=";"),
    "tabs": JOBS.to_csv(index=False, sep="\t"),
    "pipes": JOBS.to_csv(index=False, sep="|"),
    "all quoted": JOBS.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "an index column": JOBS.to_csv(),
    "padded": padded(CLEAN),
    "a title": f"sep=,\nJobs by user, 2026\nCluster,north\n\n{CLEAN}\n,,,\n",
    "joined": CLEAN + CLEAN,
    "capitals": JOBS.rename(columns=lambda name: name.replace("_", " ").title()).to_csv(index=False),
    "synonyms": JOBS.rename(
        columns={
            "job_id": "JobID",
            "name": "JobName",
            "workdir": "work_dir",
            "submit": "submit_time",
            "state": "Status",
        }
    ).to_csv(index=False),
    "other units": JOBS.assign(mem_gb=JOBS["mem_mb"] / 1_024, time_limit_min=JOBS["time_limit_s"] // 60)
    .drop(columns=["mem_mb", "time_limit_s"])
    .to_csv(index=False),
    "durations": JOBS.assign(time_limit_s=pd.to_timedelta(JOBS["time_limit_s"], "s")).to_csv(index=False),
    "thousands": JOBS.assign(mem_mb=JOBS["mem_mb"].map("{:,}".format), job_id=JOBS["job_id"] + ".0").to_csv(
        index=False
    ),
    "decimal commas": JOBS.astype({"cpus": float, "mem_mb": float}).to_csv(index=False, sep=";", decimal=","),
    "day first": with_times("%d/%m/%Y %H:%M:%S"),
    "month first": with_times("%-m/%-d/%y %-I:%M:%S %p"),
    "dots": with_times("%d.%m.%Y %H:%M:%S"),
    "year first": with_times("%Y/%m/%d %H:%M:%S.250"),
    "month names": with_times("%B %-d, %Y %H:%M:%S UTC"),
    "short month names": with_times("%d-%b-%y %H:%M:%S +00"),
    "milliseconds": JOBS.assign(**{n: JOBS[n].astype("datetime64[ms]").astype("int64") for n in TIMES}).to_csv(
        index=False
    ),
    "spreadsheet days": JOBS.assign(
        **{n: (JOBS[n] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1) for n in TIMES}
    ).to_csv(index=False),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_same_jobs_give_the_same_table(read, spelling, caplog):
    pd.testing.assert_frame_equal(read(SPELLINGS[spelling]), read(CLEAN))
    assert "Rejected" not in caplog.text


def test_block_edges_change_nothing(read, monkeypatch):
    whole = read(CLEAN)
    monkeypatch.setattr(text, "BLOCK_BYTES", 307)
    monkeypatch.setattr(text, "_HEAD_BYTES", 500)
    pd.testing.assert_frame_equal(read(CLEAN), whole)
    assert whole["name"].tolist() == JOBS["name"].tolist()


def test_sacct_output_saved_again_by_a_spreadsheet(read):
    original = log_writers.sacct(log_writers.random_jobs(9, seed=0, names=["a,b"]))
    saved = pd.read_csv(io.StringIO(original), sep="|").to_csv(index=False)
    all_quoted = pd.read_csv(io.StringIO(original), sep="|").to_csv(index=False, sep="|", quoting=csv.QUOTE_ALL)
    for text_again in (saved, all_quoted, f"```text\n{original}```\n", original + ("|" * 13 + "\n") * 2):
        pd.testing.assert_frame_equal(read(text_again), read(original))


def test_a_database_shells_aligned_table(read, caplog):
    jobs = read(
        " job_id | user | state  | submit     | end\n--------+------+---\n"
        "      1 | u    | FAILED | 2026-01-31 | 2026-02-01\n(1 row)\n"
    )
    assert jobs[["job_id", "user", "state"]].to_numpy().tolist() == [["1", "u", "FAILED"]]
    assert "Rejected" not in caplog.text


def test_slurm_s_own_database_table(read):
    header = "id_job\tid_user\tstate\ttime_submit\ttime_start\ttime_end\ttimelimit\tcpus_req\tmem_req\texit_code\n"
    job = read(f"{header}1\t500\t5\t1769850000\t1769850001\t1769850002\t90\t2\t{2**63 + 100}\t768\n").iloc[0]
    assert job[["user", "state", "time_limit_s", "mem_mb", "exit_code"]].tolist() == ["500", "FAILED", 5_400, 200, 3]


def test_ambiguous_dates_stop_and_name_the_option(read):
    table = SMALL.format("01/02/2026 09:00", "01/02/2026 10:00")
    with pytest.raises(JobriskError, match=r"01/02/2026.*--date-order dmy or mdy"):
        read(table)
    assert [read(table, date_order=order)["submit"][0].month for order in ("dmy", "mdy")] == [2, 1]
    assert read(SMALL.format("01/02/2026", "13/02/2026"))["submit"][0].month == 2


def test_a_limit_without_a_unit_stops_and_names_the_option(read):
    table = JOBS.rename(columns={"time_limit_s": "Time Limit"}).to_csv(index=False)
    with pytest.raises(JobriskError, match=r"could be seconds or minutes.* --column time_limit_s=Time Limit"):
        read(table)
    pd.testing.assert_frame_equal(read(table, columns={"time_limit_s": "Time Limit"}), read(CLEAN))


def test_other_columns_by_option(jobrisk, read, tmp_path):
    (tmp_path / "odd.csv").write_text(JOBS.rename(columns={"user": "Wer", "name": "user"}).to_csv(index=False))
    jobrisk("convert", "odd.csv", "-o", "o.csv", "--column", "user=wer", "--column", "name=user", "--timezone", "UTC")
    pd.testing.assert_frame_equal(read((tmp_path / "o.csv").read_bytes()), read(CLEAN))
    assert "not among" in jobrisk("convert", "odd.csv", "-o", "o.csv", "--column", "qos=Typo", status=1).stderr
    assert "ours should be" in jobrisk("convert", "odd.csv", "-o", "o.csv", "--column", "who=Wer", status=2).stderr


@pytest.mark.parametrize(
    ("submit", "end", "seconds"),
    [("2026-03-29 01:59:00", "2026-03-29 03:01:00", 120), ("2026-10-25 02:59:00", "2026-10-25 02:01:00", 120)],
)
def test_both_daylight_saving_changes(read, submit, end, seconds):
    job = read(SMALL.format(submit, end), timezone="Europe/Berlin").iloc[0]
    assert (job["end"] - job["submit"]).total_seconds() == seconds


def test_the_report_counts_by_reason_with_example_lines(read, caplog):
    good = "".join(f"{number},u,FAILED,2026-01-31,2026-02-01\n" for number in range(2, 100))
    with caplog.at_level("INFO"):
        read(SMALL.format("never", "") + good + "x\n" * 2 + "100,u,FAI")
    assert "Read 102 rows: 98 jobs kept, 4 rejected." in caplog.text
    assert "line 101: does not have the header's 5 fields (and 2 more, such as line 102, line 103)" in caplog.text
    assert "line 2: field submit should be a time" in caplog.text


def test_stray_quotes_swallow_no_job_in_silence(read, caplog):
    rows = [[str(n), "u", '"run' if n in (1, 3) else "run", "FAILED", "2026-01-31", "2026-02-01"] for n in range(99)]
    tabs = "\n".join(map("\t".join, [["job_id", "user", "name", "state", "submit", "end"], *rows]))
    assert read(tabs)["name"].tolist() == [row[2] for row in rows]
    assert len(read(tabs.replace("\t", ","))) == 96
    assert "line 3: does not have the header's 6 fields (and 2 more" in caplog.text


@pytest.mark.parametrize("user", ["NA", "NULL", "u"])
def test_steps_never_pass_for_their_job(read, user):
    steps = "".join(f"1.{step},{user},COMPLETED,2026-01-31,2026-02-02\n" for step in ("batch", "0"))
    assert read(SMALL.format("2026-01-31", "2026-02-01") + steps)["state"].tolist() == ["FAILED"]


def test_joined_exports_with_other_columns_are_refused(read):
    with pytest.raises(JobriskError, match="line 3: a second header has other columns"):
        read(
            SMALL.format("2026-01-31", "2026-02-01")
            + "user,job_id,state,submit,end\n7,2,FAILED,2026-01-31,2026-02-01\n"
        )


def test_a_databases_zero_time_is_no_time(read):
    assert read(SMALL.replace("FAILED", "RUNNING").format("2026-01-31", "1970-01-01 01:00:00"))["end"].isna().all()


def test_pbs_letters_are_not_taken_for_slurms(read):
    with pytest.raises(JobriskError, match="F is FAILED in Slurm but finished in PBS"):
        read("job_id,user,job_state,submit,end,exit_status\n1,u,F,2026-01-31,2026-02-01,0\n")
