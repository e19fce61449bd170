"""Slurm escapes nothing, so a user's text may pose as another user's record."""

import re
from pathlib import Path

import pytest

import log_writers as write
from jobrisk.predictor import JobriskError
from jobrisk.predictor.readers import text
from jobrisk.predictor.readers.slurm import jobs as slurm
from jobrisk.predictor.readers.tables import sacct_marked
from log_writers import JOB, random_jobs

ROOT = Path(__file__).parents[3]
MARK, OTHER_MARK = "~k3Zq81Lm~", "~P0x7aa2B~"
HEADER = "JobID|User|WorkDir|Submit|End|State\n"
VICTIM = JOB | {"job_id": "9", "user": "victim"}
HONEST = random_jobs(120, seed=0)
HOSTILE = [
    "a|b\x1fc,d",
    "\nbegins with a break",
    "ends with one\n",
    "\n77",
    "cr\r\nlf",
    '"quoted',
    "x\n" + write.sacct([VICTIM]),
    "x\n" + write.sacct([VICTIM], "\x1f"),
    "x\n" + write.sacct_fixed([VICTIM]),
    "x\n" + write.sacct_marked([VICTIM], "~guessed1~"),
    "x\n" + write.jobcomp([VICTIM]),
]


@pytest.fixture(params=["one block", "many blocks"])
def blocks(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(text, "BLOCK_BYTES", 701)
        monkeypatch.setattr(text, "_HEAD_BYTES", 2_000)
        monkeypatch.setattr(sacct_marked, "MOST_LINE_BYTES", 9_000)


def hostile_jobs(first_id):
    return [
        JOB | {"job_id": str(first_id + n), "name": each, "workdir": f"/{each}"} for n, each in enumerate(HOSTILE * 2)
    ]


def texts(jobs):
    rows = jobs if isinstance(jobs, list) else jobs.to_dict("records")
    return [[job[name] for name in ("job_id", "user", "name", "workdir")] for job in rows]


def test_the_documented_commands_are_those_in_our_messages():
    def commands(page):
        return re.sub(r"\s*\\\n\s*", " ", (ROOT / page).read_text())

    assert slurm.SACCT_COMMAND in commands("README.md")
    assert slurm.SQUEUE_COMMAND in commands("docs/logs.md")


@pytest.mark.parametrize("second_mark", [MARK, OTHER_MARK])
def test_marked_exports_hold_any_text_even_when_joined(read, blocks, second_mark, caplog):
    first, second = hostile_jobs(100), hostile_jobs(200)
    joined = write.sacct_marked(first, MARK) + write.sacct_marked([], "~quietday~") + "\n"
    assert texts(read(joined + write.sacct_marked(second, second_mark))) == texts(first + second)
    assert "Rejected" not in caplog.text


@pytest.mark.parametrize("second_mark", [MARK, OTHER_MARK])
def test_a_joined_export_may_have_other_fields(read, second_mark):
    rows = [["User", "JobID", "Submit", "End", "State"], ["v", "2", "1769850000", "1769850009", "FAILED"]]
    second = "".join(second_mark.join([*row, "\n"]) for row in rows)
    assert read(write.sacct_marked([JOB], MARK) + second)[["job_id", "user"]].to_numpy().tolist() == [
        ["2", "v"],
        ["101", "u1"],
    ]


def test_a_marked_export_may_be_appended_to_a_plain_one(read, blocks):
    later = [job for job in hostile_jobs(100) if "\r" not in job["name"]]
    assert texts(read(write.sacct(HONEST) + write.sacct_marked(later))) == texts(later + HONEST)


def test_a_marked_export_cut_anywhere_gives_only_whole_records(read):
    jobs = [JOB, JOB | {"job_id": "102", "workdir": "/x\n" + write.sacct([VICTIM] * 3)}]
    whole = write.sacct_marked(jobs, MARK)
    for cut in range(len(write.sacct_marked(jobs[:1], MARK)), len(whole) - 1, 23):
        assert texts(read(whole[:cut])) == texts(jobs[:1])


def test_a_header_in_the_path_where_an_export_broke_off_begins_no_export(read):
    hostile = JOB | {"workdir": "/x\n" + write.sacct_marked([VICTIM], "~guessed1~")}
    assert texts(read(write.sacct_marked([*HONEST, hostile], MARK).removesuffix(f"{MARK}\n"))) == texts(HONEST)


@pytest.mark.parametrize("second_mark", [MARK, OTHER_MARK])
def test_an_export_after_a_cut_one_is_read(read, second_mark, caplog):
    cut = write.sacct_marked([JOB], MARK).rpartition("T09:01")[0]
    assert texts(read(cut + write.sacct_marked(HONEST, second_mark))) == texts(HONEST)
    assert "line 2: is not a whole record" in caplog.text


def test_a_short_delimiter_is_only_text_beside_a_longer_one(read):
    job = JOB | {"name": "a\x1fb", "workdir": "/c\x1fd"}
    assert texts(read(write.sacct([job], "|#"))) == texts(read(write.sacct([job], MARK))) == texts([job])


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize(("gap", "path"), [("", "/b"), ("", '/b|"c"'), ("\n", "/b"), (HEADER, "/b")])
def test_half_a_sacct_record_takes_the_lines_that_may_be_its_text(read, blocks, copies, gap, path, caplog):
    times = "2026-01-31T09:00:00|2026-01-31T09:02:00|FAILED"
    honest = [f"{n}|u3|/home|{times}\n" for n in range(100, 220)]
    forgery = f"7|u1|/tmp/a\n{gap}" + f"9|victim|{path}|{times}\n" * copies
    for at in (0, 40, 41, 42):
        jobs = read("".join([HEADER, *honest[:at], forgery, *honest[at:]]))
        assert jobs["user"].tolist() == ["u3"] * 120
    assert "posing as a record" in caplog.text


def test_the_end_of_a_record_takes_the_line_above_it(read):
    head, forged = (write.sacct([job]).split("\n")[1] for job in (JOB, VICTIM))
    tail = "rest|" + head.split("|", 2)[2]
    assert "victim" not in set(read(write.sacct(HONEST) + f"{head}\n{forged}\n{tail}\n")["user"])


def test_a_fuller_header_in_a_name_is_not_the_header(read):
    forged = f"x\n{write.sacct([VICTIM, VICTIM])}"
    with pytest.raises(JobriskError, match="second header"):
        read(f"JobID|User|Submit|End|State|JobName\n1|u|1769850000|1769850009|FAILED|{forged}")


@pytest.mark.parametrize("field", ["name", "workdir"])
@pytest.mark.parametrize("writer", [write.jobcomp, write.scontrol])
def test_keyed_records_in_a_name_or_directory_are_rejected(read, writer, field):
    forged = JOB | {field: "/a\n" + writer([VICTIM, VICTIM | {"job_id": "10"}]).rstrip()}
    jobs = read(writer([forged, *HONEST]))
    assert texts(jobs[jobs["job_id"] != JOB["job_id"]]) == texts(HONEST)
