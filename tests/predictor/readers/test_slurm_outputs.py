"""GPUs, array ranges, the database, and records that are cut short, in each of Slurm's outputs."""

import bz2
import gzip
import json
import lzma

import pandas as pd
import pyarrow as pa
import pytest

import log_writers as write
from jobrisk.predictor import JobriskError, read_jobs
from jobrisk.predictor.slurm import commands
from log_writers import JOB, random_jobs

SACCT = {"JobID": "7", "User": "u", "Submit": "1769850000", "End": "1769850009", "State": "FAILED"}
SQUEUE = {"JOBID": "7", "USER": "u", "STATE": "PENDING", "SUBMIT_TIME": "1769850000"}
NO_GPUS = dict.fromkeys(["TRES_PER_JOB", "TRES_PER_NODE", "TRES_PER_TASK", "TRES_PER_SOCKET"], "N/A")
DATABASE = {"id_job": 9, "id_user": 5, "time_submit": 1769850000, "time_end": 1769850009, "state": 5, "cpus_req": 2}
NO_VAL = 2**32 - 2


def export(*rows):
    return "".join("|".join(map(str, cells)) + "\n" for cells in [rows[0], *(row.values() for row in rows)])


def value(jobs, column):
    return None if pd.isna(found := jobs[column].item()) else found


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        (SACCT | {"ReqTRES": "cpu=1,node=1"}, None),
        (SACCT | {"ReqTRES": "cpu=1,gres/gpumem=8,gres/shard=2"}, None),
        (SACCT | {"ReqTRES": "cpu=1", "AllocTRES": "cpu=16,gres/gpu:a100=8"}, 8),
        (SACCT | {"ReqTRES": "cpu=1,gres/gpu=1", "AllocTRES": "cpu=16,gres/gpu=8"}, 1),
        (SACCT | {"ReqTRES": "cpu=1", "AllocGRES": "gpu:2"}, 2),
        (SACCT | {"ReqGRES": "PER_NODE:gpu:2", "ReqNodes": 3}, 6),
        (SACCT | {"AllocGRES": "7696487:2"}, 2),
        (SQUEUE | {"NODES": 1, "TRES_PER_NODE": "N/A"}, None),
        (SQUEUE | {"TRES_ALLOC": "cpu=2,node=2", "TRES_PER_NODE": "gres/gpu:a100:2"}, 4),
        (SQUEUE | NO_GPUS, 0),
        ({name.lower(): cell for name, cell in (SQUEUE | NO_GPUS).items()}, 0),
        (SQUEUE | NO_GPUS | {"TRES_PER_JOB": "gres:gpu:2"}, 2),
        (SQUEUE | NO_GPUS | {"TRES_PER_NODE": "gres/shard:2", "NODES": 1}, None),
        (SQUEUE | NO_GPUS | {"TRES_PER_TASK": "cpu=2,gres/gpu=1", "TASKS": 3}, 3),
        (SQUEUE | NO_GPUS | {"TRES_PER_TASK": "gres:gpu:1"}, None),
        (SQUEUE | NO_GPUS | {"TRES_PER_SOCKET": "gres:gpu", "SOCKETS_PER_NODE": 2, "NODES": 3}, 6),
    ],
)
def test_gpus_in_text(read, fields, gpus):
    assert value(read(export(fields)), "gpus") == gpus


@pytest.mark.parametrize(
    ("fields", "gpus"),
    [
        ({}, None),
        ({"tres_per_job": "gres/gpu:2", "gres_detail": ["gpu:4(IDX:0-3)"]}, 2),
        ({"tres_per_task": "gres/gpu=2", "tasks": write.wrapped(3)}, 6),
        ({"gres_detail": ["gpu:a100:2(IDX:0,2)", "gpu(IDX:0-1,3)", "gpu:(null):1(IDX:0)"]}, 6),
        ({"gres_detail": ["gpu:0(IDX:N/A),shard:2(0/4,2/4)"]}, None),
    ],
)
def test_gpus_in_json(read, fields, gpus):
    (job,) = json.loads(write.squeue_json([JOB]))["jobs"]
    assert value(read(json.dumps({"jobs": [job | fields]})), "gpus") == gpus


@pytest.mark.parametrize("between", ["\n   ", " "])
def test_scontrols_optional_keys_are_no_part_of_a_name_or_path(read, between):
    record = write.scontrol([JOB], between).replace("app1", f"app1{between}SLUID=s8FJ2K4M6P0R00")
    record = record.replace("StdErr=/dev/null", f"TresPerNode=gres/gpu:2{between}MailUser=u")
    assert read(record)[["name", "workdir", "gpus"]].to_numpy().tolist() == [["app1", "/home/u1", 2]]


@pytest.mark.parametrize(
    ("fields", "column", "expected"),
    [
        ({"id_array_job": 7, "id_array_task": 0}, "job_id", "7_0"),
        ({"id_array_job": "0.0", "id_array_task": f"{NO_VAL}.0"}, "job_id", "9"),
        ({"id_array_job": 9, "id_array_task": NO_VAL, "array_task_str": "0x3E"}, "job_id", "9_[1-5]"),
        ({"het_job_id": 8, "het_job_offset": 1}, "job_id", "8+1"),
        ({"het_job_id": 9, "het_job_offset": 0}, "job_id", "9+0"),
        ({"mem_req": 1024, "nodes_alloc": 3}, "mem_mb", 3_072),
        ({"mem_req": 1024, "nodes_alloc": 0}, "mem_mb", None),
        ({"mem_req": 1024 - 2**63}, "mem_mb", 2_048),
        ({"mem_req": 1024 + 2**31}, "mem_mb", 2_048),
        ({"mem_req": float(2**63 + 1024)}, "mem_mb", None),
        ({"mem_req": 2**64 - 2}, "mem_mb", None),
        ({"tres_alloc": "1=16,2=9,4=2", "tres_req": "1=2,2=400,4=2,1001=1"}, "mem_mb", 400),
        ({"exit_code": "768.0"}, "exit_code", 3),
        ({"exit_code": 9}, "exit_code", 137),
        ({"exit_code": NO_VAL}, "exit_code", None),
        ({"timelimit": "60.0"}, "time_limit_s", 3_600),
        ({"timelimit": -1}, "time_limit_s", None),
        ({"state": "1024.0"}, "state", "REQUEUED"),
    ],
)
def test_the_databases_job_table(read, fields, column, expected, caplog):
    assert value(read(export(DATABASE | {"id_assoc": 1} | fields)), column) == expected
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize(
    ("cut", "whole"),
    [
        ("7_[1,3,41,43...]", "7_[1,3,41]"),
        ("7_[1,3,...%2]", "7_[1,3]"),
        ("7_[1,3,10-2", "7_[1,3,10]"),
        ("7_[1,3,10-20:", "7_[1,3,10]"),
        ("7_[1-50%1", "7_[1-50]"),
    ],
)
def test_a_cut_range_keeps_only_whole_numbers(read, cut, whole, caplog):
    assert value(read(export(SQUEUE | {"JOBID": cut})), "job_id") == whole
    assert "SLURM_BITSTR_LEN" in caplog.text


@pytest.mark.parametrize(("codes", "noted"), [(["127:0"], True), (["1:0", "0:9"], False), (["127:0", "255:0"], False)])
def test_exit_codes_that_may_have_lost_128(read, codes, noted, caplog):
    read(export(*(SACCT | {"JobID": n, "ExitCode": code} for n, code in enumerate(codes))))
    assert ("may have been 255" in caplog.text) == noted


@pytest.mark.parametrize("state", ["CANCELLED", "PENDING"])
def test_a_cancelled_array_is_one_row_by_either_name(tmp_path, state):
    cancelled = JOB | {"state": "CANCELLED", "node_list": "(null)"}
    (tmp_path / "a").write_text(write.sacct([cancelled | {"job_id": "101_[1-5]", "state": state}]))
    (tmp_path / "b").write_text(write.jobcomp([cancelled]))
    assert read_jobs(tmp_path)[["job_id", "state"]].to_numpy().tolist() == [["101_[1-5]", "CANCELLED"]]


@pytest.mark.parametrize(
    "writer",
    [
        lambda jobs: (
            write.jobcomp(jobs)
            .replace(" Derived", " ArrayJobId=5 ArrayTaskId=12 Derived")
            .replace("ExitCode=0:0 \n", "ExitCode=0:15 \n")
        ),
        write.scontrol,
        lambda jobs: write.scontrol(jobs, " "),
        write.sacct_fixed,
    ],
)
def test_a_half_written_record_gives_no_wrong_value(read, writer):
    jobs = random_jobs(2, seed=0)
    whole = read(content := writer(jobs))
    for cut in range(len(content) - 1, len(writer(jobs[:1])), -23):
        found = read(content[:cut]).fillna({"workdir": whole["workdir"]})
        pd.testing.assert_frame_equal(found, whole[: len(found)])


@pytest.mark.parametrize("indent", [2, None])
def test_a_cut_document_costs_the_next_one_nothing(read, indent, caplog):
    jobs = random_jobs(5, seed=0)
    first, second = (write.sacct_json(some, indent=indent) for some in (jobs[:2], jobs[2:]))
    after_one = first.index("}", first.index("working_directory")) + 1
    for cut in [after_one, after_one + 1, *range(after_one + 9, first.rindex("working_directory"), 41)]:
        caplog.clear()
        assert read(first[:cut] + second)["job_id"].tolist() == ["1000", "1002", "1003", "1004"]
        assert "Rejected" in caplog.text


@pytest.mark.parametrize(
    "compress", [gzip.compress, bz2.compress, lzma.compress, lambda data: pa.compress(data, "zstd", True)]
)
def test_a_compressed_export_that_is_cut_short_is_refused(read, compress):
    with pytest.raises(JobriskError, match=r"log: cannot be read: .*(ended before|Truncated)"):
        read(compress(write.sacct(random_jobs(50, seed=0)).encode())[:-30])


@pytest.fixture
def sacct_saying(tmp_path, monkeypatch):
    """A sacct that exits with 0, whatever it says."""

    def run(complaint, rows=""):
        script = f'#!/bin/sh\nd=${{4#*=}}\nprintf "JobID$d\\n{rows}"\ncat >&2 <<END\n{complaint}\nEND\n'
        (tmp_path / "sacct").write_text(script)
        (tmp_path / "sacct").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:/bin:/usr/bin")
        return commands.sacct()

    return run


HARMLESS = [
    "sacct: error: Ignoring obsolete FastSchedule=1 option. Please remove from your configuration.",
    'sacct: error: The option "AccountingStorageUser" is defunct, please remove it from slurm.conf.',
    "sacct: error: SlurmctldTimeout 1 specified more than once, latest value used",
]


@pytest.mark.parametrize("complaint", HARMLESS)
def test_a_complaint_about_the_configuration_stops_nothing(sacct_saying, complaint):
    assert sacct_saying(complaint) == [["JobID"]]
    assert sacct_saying(complaint, r"u\344$d\n") == [["JobID"], [r"u\xe4"]]


@pytest.mark.parametrize("failure", ["Too wide of a date range in query", "Problem talking to the database", "New"])
def test_a_failed_query_is_not_an_empty_day(sacct_saying, failure):
    with pytest.raises(JobriskError, match=failure):
        sacct_saying("\n".join([*HARMLESS * 9, f"sacct: error: {failure}"]))
