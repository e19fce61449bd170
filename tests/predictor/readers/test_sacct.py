from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jobrisk.predictor import JobriskError, read_jobs

REAL = Path(__file__).parents[2] / "data" / "slurm-22.05"
JOB = {
    "JobID": "1",
    "JobName": "relax",
    "User": "u",
    "State": "COMPLETED",
    "Submit": "2026-01-31T09:00:00",
    "Start": "2026-01-31T09:01:00",
    "End": "2026-01-31T09:02:00",
}


def export(*jobs, fields=None, ending=""):
    rows = [JOB | {"JobID": str(number)} | job for number, job in enumerate(jobs, 1)]
    fields = fields or list(rows[0])
    return "".join("|".join(line) + ending + "\n" for line in [fields, *([row[f] for f in fields] for row in rows)])


def test_real_output_agrees_with_what_the_jobs_were_made_to_do():
    jobs = read_jobs(REAL / "sacct_P_D_by_id.txt", timezone="UTC")
    truth = pd.read_csv(REAL / "truth.csv", dtype="str").set_index("job_id").drop(columns="note")
    truth["name"] = truth["name"].str.replace('"', "`")
    last_runs = jobs.drop_duplicates("job_id", keep="last").set_index("job_id")
    pd.testing.assert_frame_equal(last_runs[truth.columns], truth, check_like=True)

    first_runs = jobs[jobs.duplicated("job_id", keep="last")]
    assert first_runs[["job_id", "state"]].to_numpy().tolist() == [
        ["1", "REQUEUED"],
        ["3", "NODE_FAIL"],
        ["66", "REQUEUED"],
    ]
    assert last_runs.loc["26", ["cpus", "mem_mb", "time_limit_s"]].tolist() == [2, 2_048, 36 * 3_600]
    assert last_runs.loc[["53", "58", "59", "63_[1-5]"], ["start", "node_list"]].isna().all(axis=None)
    assert last_runs.loc[["54_3", "69_[3-9%2]"], "array_id"].tolist() == ["54", "69"]
    assert last_runs.loc[["10", "17"], "exit_code"].tolist() == [127, 137]
    assert last_runs.loc["47", "command"].endswith("echo one |\n  cat\n\necho 'two|2'")


@pytest.mark.parametrize("ending", ["", "|"])
@pytest.mark.parametrize("seed", range(25))
def test_in_any_field_order_awkward_text_is_recovered_or_counted_but_never_shifted(read, seed, ending, caplog):
    names = ["a|b|c", "two\nlines", "end|", "|", 'say "hi', "蛋白质", "x|FAILED", "cr\rhere"]
    jobs = [{"JobName": name, "WorkDir": "/p/q"} for name in names] + [{"JobName": "n", "WorkDir": "/p|q"}]
    jobs = [job for awkward in jobs for job in [awkward, *[{"WorkDir": "/p"}] * 12]]
    fields = np.random.default_rng(seed).permutation([*JOB, "WorkDir"]).tolist()
    found = read(export(*jobs, fields=fields, ending=ending)).set_index("job_id")

    wanted = pd.DataFrame([JOB | job for job in jobs], index=[str(n + 1) for n in range(len(jobs))])
    lost = wanted.index.difference(found.index)
    first, second = sorted(map(fields.index, ["JobName", "WorkDir"]))
    if set(fields[first + 1 : second]) - {"User"}:
        assert wanted.loc[lost, "JobName"].tolist() in ([], ["two\nlines"])
    assert bool(len(lost)) <= ("Rejected" in caplog.text)
    assert found[["name", "workdir", "user", "state"]].to_numpy().tolist() == (
        wanted.loc[found.index, ["JobName", "WorkDir", "User", "State"]].to_numpy().tolist()
    )


def test_a_name_that_imitates_a_record_forges_nothing(read, caplog):
    forged = {"JobName": "x|root|FAILED|2026-01-01T00:00:00|Unknown|Unknown|/a", "WorkDir": "/p"}
    jobs = read(export(forged, *[{"WorkDir": "/p"}] * 30))
    assert set(jobs["user"]) == {"u"}
    assert "line 2: cannot be split" in caplog.text


@pytest.mark.parametrize("tail", ["99|rel", "99", "sacct: error: Connection refused\n"])
def test_a_broken_last_line_spoils_no_job(read, tail, caplog):
    jobs = read(export(*[{"WorkDir": "/p"}] * 30) + tail)
    assert jobs["workdir"].tolist() == ["/p"] * 30
    assert "line 32" in caplog.text


def test_joined_exports_with_crlf_and_blank_lines(read):
    joined = export({}, {}) + "\n" + export({}, {}, {})
    pd.testing.assert_frame_equal(read(joined.replace("\n", "\r\n")), read(export({}, {}, {})))


@pytest.mark.parametrize(
    ("fields", "column", "value"),
    [
        ({"ReqMem": "4Gc", "ReqCPUS": "3"}, "mem_mb", 12_288),
        ({"ReqMem": "500Mn", "NNodes": "2"}, "mem_mb", 1_000),
        ({"ReqMem": "0n"}, "mem_mb", None),
        ({"ReqMem": "1.50T"}, "mem_mb", 1_572_864),
        ({"ReqTRES": "billing=9,cpu=4,gres/gpu:a100=2,gres/gpu=2,mem=1G"}, "gpus", 2),
        ({"ReqTRES": "cpu=4,gres/gpu:a100=2,gres/gpu:v100=1,gres/gpumem=8"}, "gpus", 3),
        ({"ReqTRES": "cpu=4,mem=1G", "NCPUS": "128"}, "cpus", 4),
        ({"ReqGRES": "gpu:k80:2"}, "gpus", 2),
        ({"ReqGRES": "gpu:2", "ReqTRES": "cpu=4,node=1"}, "gpus", 2),
        ({"ReqTRES": "", "NCPUS": "8"}, "cpus", 8),
        ({"ReqNodes": "2K"}, "nodes", 2_048),
        ({"Timelimit": "30:00"}, "time_limit_s", 1_800),
        ({"Timelimit": "Partition_Limit"}, "time_limit_s", None),
        ({"TimelimitRaw": "90"}, "time_limit_s", 5_400),
        ({"State": "CANCELLED by 1001"}, "state", "CANCELLED"),
        ({"State": "OUT_OF_ME+"}, "state", "OUT_OF_MEMORY"),
        ({"State": "CANCELLED", "Start": JOB["End"]}, "start", None),
        ({"State": "PENDING", "End": "Unknown"}, "start", None),
        ({"Submit": "1769850000"}, "submit", pd.Timestamp("2026-01-31T09:00:00Z")),
    ],
)
def test_values(read, fields, column, value):
    found = read(export(fields))[column][0]
    assert pd.isna(found) if value is None else found == value


def test_local_times_survive_the_hour_that_repeats(read):
    times = {"Submit": "2026-10-25T02:40:00", "Start": "2026-10-25T02:50:00", "End": "2026-10-25T02:10:00"}
    job = read(export(times), timezone="Europe/Paris").iloc[0]
    assert (job["submit"], job["end"]) == (pd.Timestamp("2026-10-25T00:40:00Z"), pd.Timestamp("2026-10-25T01:10:00Z"))


def test_a_missing_field_gets_the_command_to_run(read):
    with pytest.raises(JobriskError, match=r"line 1: missing column User, Submit, End\. Export with: .* sacct -a"):
        read(export({}, fields=["JobID", "State"]))


def test_an_unreadable_time_names_its_line_and_field(read):
    with pytest.raises(JobriskError, match=r"log, line 4: field End should be a time.*'soon'"):
        read(export({"JobName": "two\nlines"}, {"End": "soon"}, {"End": "soon"}))


def test_quotes_in_a_comment_do_not_make_raw_output_csv(read):
    jobs = [{"ReqTRES": "cpu=2,node=1", "AdminComment": '{"a":1,"b":2}'}] * 3
    assert read(export(*jobs).replace("|", ","))["cpus"].tolist() == [2, 2, 2]
