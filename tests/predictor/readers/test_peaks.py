import json

import pandas as pd
import pytest

from jobrisk.predictor import read_jobs
from jobrisk.predictor.readers import text

HEADER = "JobID|User|Submit|Start|End|State|NTasks|MaxRSS|TRESUsageInTot|JobName\n"
DAY = "2025-01-01T"


def line(job, tasks="", largest="", total="", start="10:00", end="11:00"):
    usage = total and f"cpu=00:00:01,fs/disk=9,mem={total},vmem=9000G"
    user = "" if "." in job else "u"
    return f"{job}|{user}|{DAY}09:00:00|{DAY}{start}:00|{DAY}{end}:00|COMPLETED|{tasks}|{largest}|{usage}|x\n"


def peaks(tmp_path, lines, without=()):
    kept = [at for at, name in enumerate(HEADER.split("|")) if name not in without]
    rows = ("|".join(row.split("|")[at] for at in kept) for row in [HEADER, *lines])
    (path := tmp_path / "log").write_text("".join(rows))
    return [None if pd.isna(peak) else peak for peak in read_jobs(path, timezone="UTC")["peak_mem_mb"]]


STEPS = [
    *(
        line("1"),
        line("1.batch", 1, "3M", "3M"),
        line("1.0", 4, "1G", "3.50G", end="10:30"),
        line("1.1", 1, "2G", "2G", "10:30"),
    ),
    *(line("2_7"), line("2_7.batch", 1, "1025K", "1025K"), line("2_7.extern", 1, "0", "0")),
    *(line("3"), line("4"), line("4.batch", 1, "5242880", "5242880")),
    *(line("5"), line("5.0", 1, "1G", "1G"), line("5.1", 1, "1G", "1G")),
]


@pytest.mark.parametrize(
    ("without", "first"), [([], 3_584), (["TRESUsageInTot"], 4_096), (["TRESUsageInTot", "NTasks"], None)]
)
def test_steps_are_folded_into_their_job_unless_that_could_be_far_too_low(tmp_path, without, first):
    assert peaks(tmp_path, STEPS, without) == [first, None, 5, None, 2]


def test_steps_that_follow_their_job_in_the_next_block_count(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1_000)
    lines = [
        each
        for job in range(1, 3_000)
        for each in (line(f"{job}"), line(f"{job}.batch", 1, total="1M"), line(f"{job}.0", 1, total=f"{job}M"))
    ]
    assert peaks(tmp_path, lines) == list(range(1, 3_000))


def test_slurms_json(tmp_path):
    def step(name, size):
        return {
            "step": {"id": name},
            "time": {"start": 2, "end": 3},
            "tres": {"requested": {"total": [{"type": "mem", "count": size}]}},
        }

    job = {
        "user": "u",
        "state": {"current": "COMPLETED"},
        "time": dict.fromkeys(["submission", "start", "end"], 1_700_000_000),
    }
    jobs = [
        job | {"job_id": 1, "steps": [step("1.batch", 2**20), step("1.0", 2**30)]},
        job | {"job_id": 2, "steps": [step(0, 9), step(1, 9)]},
    ]
    (path := tmp_path / "log").write_text(json.dumps({"jobs": jobs}))
    assert read_jobs(path)["peak_mem_mb"].fillna(0).tolist() == [1_024, 0]


@pytest.mark.parametrize(("asked", "peak"), [("mem=8gb", 2), ("vmem=8gb", 3_072)])
def test_pbs_gives_the_kind_of_memory_that_was_asked_for(tmp_path, asked, peak):
    (path := tmp_path / "log").write_text(
        "01/02/2025 10:00:00;E;1.s;user=u ctime=1735800000 start=1735800001 end=1735800002 Exit_status=0 "
        f"Resource_List.{asked} resources_used.mem=1025kb resources_used.vmem=3gb resources_used.walltime=00:00:01\n"
    )
    assert read_jobs(path, timezone="UTC")["peak_mem_mb"].tolist() == [peak]


@pytest.mark.parametrize(("column", "value"), [("Peak Mem MB", 2_048), ("max_rss_gb", 2), ("MaxRSS", "2G")])
def test_a_table_names_its_unit(column, value):
    job = {"job_id": ["1"], "user": "u", "submit": "2025-01-01", "end": "2025-01-02", "state": "COMPLETED"}
    assert read_jobs(pd.DataFrame(job | {column: value}), timezone="UTC")["peak_mem_mb"].tolist() == [2_048]


def test_many_distinct_peaks_are_read_as_a_few_are(read):
    odd = {"0": None, "-1": None, "007": 7, "2G": 2_048, "3.5": 4, "12.0": 12, "1 024": 1_024, "": None}
    written = [*odd, *map(str, range(1, 200))]
    rows = (f"{number},u,1735689600,1735689700,COMPLETED,{peak}\n" for number, peak in enumerate(written))
    peaks = read("job_id,user,submit,end,state,peak_mem_mb\n" + "".join(rows))["peak_mem_mb"]
    assert peaks.to_numpy(object, na_value=None).tolist() == [*odd.values(), *range(1, 200)]
