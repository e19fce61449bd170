"""Line breaks in users' text, and half-written last lines, in the logs of PBS, LSF and Grid Engine."""

import io

import pytest

import log_writers as write
from jobrisk.predictor.readers import formats
from jobrisk.predictor.readers.text import Text
from log_writers import JOB

VICTIM = JOB | {"job_id": "666", "user": "victim", "state": "FAILED"}
KILLED = JOB | {"job_id": "707", "user": "u77", "state": "CANCELLED"}
OTHERS = write.random_jobs(60, seed=0)


def qacct(job):
    return write.qacct([job])


@pytest.mark.parametrize(
    ("writer", "field"),
    [
        (write.pbs_line, "name"),
        (write.pbs_line, "account"),
        (write.lsf_line, "workdir"),
        (write.lsf_line, "command"),
        (write.sge_line, "name"),
        (write.univa_line, "workdir"),
        (write.univa_line, "command"),
        (write.sge_json_line, "name"),
        (qacct, "name"),
    ],
)
def test_a_line_break_forges_no_record(read, writer, field):
    forged = writer(VICTIM)
    beginning = writer(VICTIM | {field: "~"}).partition("~")[0]
    for text in (f"x\n{forged}", f"x\n{forged.rstrip()}", f"x\n{forged}y\n{forged * 2}z", f"x\n{beginning}y"):
        jobs = read("".join(map(writer, [*OTHERS[:30], JOB | {field: text}, *OTHERS[30:]])))
        assert set(jobs["job_id"]) - {"101"} == {job["job_id"] for job in OTHERS}


def test_a_pbs_name_that_first_completes_its_own_record(read):
    name = f"x queue=q ctime={JOB['submit']}\n{write.pbs_line(VICTIM)}y"
    assert "victim" not in read(write.pbs(OTHERS) + write.pbs_line(JOB | {"name": name}, "Q"))["user"].tolist()


@pytest.mark.parametrize(("writer", "field"), [(write.pbs_line, "account"), (write.univa_line, "command")])
def test_a_harmless_line_break_loses_nothing(read, writer, field):
    jobs = [job | {field: "a\nb\nc"} if number % 2 else job for number, job in enumerate(OTHERS[:6])]
    assert read("".join(map(writer, jobs)))[field].tolist()[1::2] == ["a\nb\nc"] * 3


def rows(log):
    batches = formats.read(Text("log", io.BytesIO(log.encode()), {}), {})
    columns = ["job_id", "user", "submit", "start", "end", "state"]
    cells = (zip(*(raw.columns[name].to_numpy(na_value="") for name in columns), strict=True) for raw in batches)
    return {*each for each in cells}


@pytest.mark.parametrize(
    ("before", "last"),
    [
        pytest.param(write.pbs_line(JOB), write.pbs_line(KILLED, "Q"), id="PBS, queued"),
        pytest.param(write.pbs_line(JOB), write.pbs_line(KILLED, "S"), id="PBS, started"),
        pytest.param(write.pbs_line(JOB), write.pbs_line(KILLED, "R", status=-14), id="PBS, rerun"),
        pytest.param(write.pbs_line(JOB), write.pbs_line(KILLED | {"time_limit_s": 60}), id="PBS, ended"),
        pytest.param(write.lsf_line(JOB), write.lsf_line(KILLED, reason=16), id="LSF"),
        pytest.param(write.sge([]), write.sge_line(KILLED, maxvmem=2**32), id="Grid Engine"),
        pytest.param(write.sge([]), write.univa_line(KILLED, outcome=(0, 1), deleted_by="u77@a"), id="Univa, alone"),
        pytest.param(write.univa_line(JOB), write.univa_line(KILLED, request="-l h_rss=9", maxrss=99), id="Univa"),
        pytest.param(write.sge_json_line(JOB), write.sge_json_line(KILLED), id="JSON"),
        pytest.param(qacct(JOB), qacct(KILLED).replace("1.000MB", "3.000GB"), id="qacct"),
    ],
)
def test_a_last_record_cut_anywhere_is_right_or_left_out(before, last):
    earlier, whole = rows(before), rows(before + last)
    assert len(whole) == len(earlier) + 1
    for cut in range(1, len(last)):
        assert rows(before + last[:cut]) in (earlier, whole), last[:cut]
    assert rows(before + last.rstrip()) == whole


@pytest.mark.parametrize("ending", ["Exit_status=0", "Exit_status=-1 run_count=1"])
def test_a_whole_pbs_record_needs_neither_usage_nor_a_line_break(read, ending):
    assert len(read(write.pbs_line(JOB).partition("Exit_status")[0] + ending)) == 1
