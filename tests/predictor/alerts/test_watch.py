import email
import email.policy
import json
import os
import sqlite3
import sys
from contextlib import closing

import pytest

from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor import Predictor
from jobrisk.predictor.alerts import mail as mailing
from sites import T0, table

NOW = T0 + 1_000 * HOUR
JOB = {"name": "md", "partition": "long", "cpus": 10, "time_limit_s": 48 * HOUR}
ODD_NAME = "md\nBcc: x\r\n.\n=?utf-8?q?=0AX:_y?= \x1b[2J é"
ODD_USERS = ["-oQ/tmp", "|program", "/file", "a,b", "a b"]


def doomed(**others):
    return JOB | {"submit": 969 * HOUR, "start": 969 * HOUR, "state": "RUNNING"} | others


@pytest.fixture(scope="module")
def trained_once(tmp_path_factory):
    timeouts = [
        JOB | {"user": user, "name": name, "submit": n, "start": n, "end": n + 48 * HOUR, "state": "TIMEOUT"}
        for n in range(8)
        for user, name in [("u", "md"), ("u", ODD_NAME), *((user, "md") for user in ["v", *ODD_USERS])]
    ]
    sound = [JOB | {"name": "sound", "start": n, "end": n + 40 * HOUR, "state": "COMPLETED"} for n in range(8)]
    chain = [
        JOB
        | {"user": "w", "submit": start * HOUR, "start": start * HOUR, "end": (start + 48) * HOUR, "state": "TIMEOUT"}
        for start in range(700, 920, 50)
    ]
    Predictor.train(table(*timeouts, *sound, *chain), folder := tmp_path_factory.mktemp("watched") / "model")
    return folder


@pytest.fixture
def watch(jobrisk, store, tmp_path, monkeypatch):
    """Runs the command on some running jobs.

    The stub sendmail fails while `down` exists. Otherwise it keeps each mail, and then runs the code in `then`.
    """
    (tmp_path / "sendmail").write_text(
        f"#!{sys.executable} -IS\nimport json, os, sys\n"
        "if os.path.exists('down'): sys.exit('no route')\n"
        "print(json.dumps([sys.argv[1:], sys.stdin.read()]), file=open('mails', 'a'), flush=True)\n"
        "if os.path.exists('then'): exec(open('then').read())\n"
    )
    (tmp_path / "sendmail").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def run(jobs, *options, now=NOW, status=0, without=()):
        (tmp_path / "mails").write_text("")
        listing = table(*({"job_id": str(500 + n)} | job for n, job in enumerate(jobs)))
        listing.drop(columns=list(without)).to_parquet(tmp_path / "running.parquet")
        result = jobrisk("watch", "running.parquet", "--model", "model", "--now", now, *options, status=status)
        sent = map(json.loads, (tmp_path / "mails").read_text().splitlines())
        return result, [(called, email.message_from_string(text, policy=email.policy.default)) for called, text in sent]

    return run


def test_an_alert_is_printed_once_and_mailed_only_when_asked_and_then_once(watch, tmp_path):
    jobs = [doomed(), doomed(name="sound")]
    first, mails = watch(jobs)
    assert first.stdout.startswith("u's job 500 (md) is likely to reach its time limit\n")
    assert ("501" in first.stdout, mails) == (False, [])
    assert watch(jobs)[0].stdout == ""
    printed, [(called, mail)] = watch(jobs, "--mail", "--mail-domain", "example.org", "--mail-from", "help@example.org")
    assert "(mailed)" in printed.stdout
    assert (called, mail["To"], mail["From"]) == (["-i", "--", "u@example.org"], "u@example.org", "help@example.org")
    assert "it has run 31 of its 48 hours" in mail.get_content()
    requeued = doomed(submit=1_010 * HOUR, start=2_000 * HOUR)
    again, mails = watch([requeued], "--mail", now=T0 + 2_031 * HOUR)
    assert (again.stdout, mails) == ("", [])
    assert (tmp_path / "model" / "alerts.sqlite").stat().st_mode & 0o077 == 0


def test_what_was_mailed_outlasts_updates_and_retraining(watch, tmp_path):
    assert len(watch([doomed()], "--mail")[1]) == 1
    Predictor.train(table(doomed(job_id="500")), tmp_path / "model").update()
    assert watch([doomed()], "--mail")[1] == []


@pytest.mark.parametrize("ids", [("7_1", "7_2", "7_3"), ("7+0", "7+1", "7+2")])
def test_an_array_or_a_heterogeneous_job_gets_one_mail_ever(watch, ids):
    _, [(_, mail)] = watch([doomed(job_id=job) for job in ids[:2]], "--mail")
    assert "1 more part of job 7" in mail.get_content()
    assert watch([doomed(job_id=ids[2])], "--mail")[1] == []


def test_each_user_has_a_daily_cap_and_the_costliest_go_first(watch):
    jobs = [*(doomed(cpus=cpus, submit=980 * HOUR, start=980 * HOUR) for cpus in (10, 40, 30)), doomed(user="v")]

    def mailed(now):
        return sorted(mail["Subject"].split()[2] for _, mail in watch(jobs, "--mail", "--mails-a-day", 2, now=now)[1])

    assert [mailed(NOW + hours * HOUR) for hours in (0, 23, 25)] == [["501", "502", "503"], [], ["500"]]


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (doomed(), ["--exclude-user", "x, u"]),
        (doomed(), ["--exclude-partition", "x", "--exclude-partition", "long"]),
        (doomed(), ["--min-core-hours", 1_000]),
        (doomed(user="w"), []),
        (doomed(submit=952.1 * HOUR, start=952.1 * HOUR), []),
        (doomed(user="newcomer", submit=999 * HOUR, start=999 * HOUR, state="PENDING"), []),
    ],
    ids=["user", "partition", "cheap", "checkpointing", "too late to act", "nothing runs"],
)
def test_no_alert(watch, job, options):
    result, mails = watch([job], "--mail", *options)
    assert (result.stdout, mails) == ("", [])


def test_a_jobs_name_stays_text(watch):
    result, [(_, mail)] = watch([doomed(name=ODD_NAME)], "--mail")
    assert set(mail) == {"To", "Subject", "Auto-Submitted", "Content-Type", "Content-Transfer-Encoding", "MIME-Version"}
    assert mail["Subject"].startswith(r"Your job 500 (md\nBcc: x\r\n.\n= ?utf-8?q?")
    assert all(line.isprintable() for line in (result.stdout + mail.get_content()).split("\n"))


def test_a_user_name_that_is_no_address_reaches_no_sendmail_and_holds_up_no_other(watch):
    result, mails = watch([doomed(user=user) for user in [*ODD_USERS, "u"]], "--mail", status=1)
    assert [called[-1] for called, _ in mails] == ["u"]
    assert result.stderr.count("makes no mail address") == len(ODD_USERS)


def test_a_mail_that_sendmail_refused_is_sent_next_time(watch, tmp_path):
    (tmp_path / "down").touch()
    assert "no route" in watch([doomed()], "--mail", status=1)[0].stderr
    (tmp_path / "down").unlink()
    assert len(watch([doomed()], "--mail")[1]) == 1


def test_without_a_sendmail_it_says_so(watch):
    assert "no such program" in watch([doomed()], "--mail", "--sendmail", "absent", status=1)[0].stderr


@pytest.mark.parametrize(
    "spoil",
    [lambda whole: b"not a database " * 99, lambda whole: whole[:5_000], lambda whole: whole[:-99] + bytes(99)],
    ids=["overwritten", "cut", "an index"],
)
def test_with_a_damaged_record_it_sends_nothing_and_status_says_why(watch, jobrisk, store, spoil):
    watch([doomed()])
    status = "status", "--model", store, "--now", T0 + 950 * HOUR
    jobrisk(*status)
    (store / "alerts.sqlite").write_bytes(spoil((store / "alerts.sqlite").read_bytes()))
    result, mails = watch([doomed()], "--mail", status=1)
    assert ("the record of alerts cannot be used" in result.stderr, mails) == (True, [])
    assert "the record of alerts cannot be used" in jobrisk(*status, status=3).stdout
    (store / "alerts.sqlite").unlink()
    assert len(watch([doomed()], "--mail")[1]) == 1


def test_an_emptied_record_is_a_problem_until_watch_begins_it_afresh(watch, store):
    (store / "alerts.sqlite").touch()
    (problem,) = Predictor(store).status(str(T0 + 950 * HOUR)).problems
    assert "the record of alerts is empty" in problem
    watch([doomed()])
    assert Predictor(store).status(str(T0 + 950 * HOUR)).healthy


def begun(hours, **others):
    """A job with the first one's id, and the time at which it has run for 31 hours."""
    return [doomed(submit=hours * HOUR, start=hours * HOUR) | others], T0 + (hours + 31) * HOUR


@pytest.mark.parametrize(
    ("later", "is_another"),
    [
        (begun(9_729), True),
        (begun(1_100), True),
        (begun(1_005, name=ODD_NAME), True),
        (begun(1_005), False),
        (begun(1_500, submit=969 * HOUR, name=ODD_NAME), False),
    ],
    ids=["a year later", "days after its limit", "another name", "requeued", "rerun and renamed"],
)
def test_a_reused_id_is_another_job_and_a_requeued_one_is_not(watch, later, is_another):
    assert len(watch([doomed()], "--mail")[1]) == 1
    for expected in (is_another, False):
        result, mails = watch(later[0], "--mail", now=later[1])
        assert ("job 500" in result.stdout, len(mails)) == (expected, expected)


def test_a_job_that_is_requeued_again_and_again_stays_one_job(watch):
    looks = (begun(hours) for hours in range(969, 1_100, 40))
    assert [len(watch(jobs, "--mail", now=now)[1]) for jobs, now in looks] == [1, 0, 0, 0]


def test_without_ids_a_job_is_known_by_its_name_and_time_and_not_by_its_place(watch):
    first, second = doomed(), doomed(submit=960 * HOUR, start=970 * HOUR)
    result, [(_, mail)] = watch([first], "--mail", without=["job_id"])
    assert result.stdout.startswith("u's job (md) that started at 2025-02-10T09:00:00Z is likely to")
    assert mail["Subject"].startswith("Your job (md) that started at")
    result, mails = watch([second, first], "--mail", "--format", "json", without=["job_id"])
    alert = json.loads(result.stdout)
    assert (alert["job_id"], alert["start"], len(mails)) == (None, "2025-02-10T10:00:00Z", 1)


def test_the_record_of_an_earlier_release_still_holds(watch, store):
    with closing(sqlite3.connect(store / "alerts.sqlite")) as database:
        database.executescript(f"""
            CREATE TABLE printed (user, cluster, submission, PRIMARY KEY (user, cluster, submission));
            CREATE TABLE mailed (user, cluster, submission, time, PRIMARY KEY (user, cluster, submission));
            INSERT INTO printed VALUES ('u', '', '500'), ('u', '', '501'), ('u', '', '502');
            INSERT INTO mailed VALUES ('u', '', '500', {NOW - HOUR}), ('u', '', '502', {NOW - 5_000 * HOUR});
        """)
    assert [line.split()[2] for line in watch([doomed()] * 3)[0].stdout.splitlines() if line[0] != " "] == ["502"]
    assert [mail["Subject"].split()[2] for _, mail in watch([doomed()] * 3, "--mail")[1]] == ["501", "502"]


@pytest.mark.parametrize(
    ("job", "without", "said"),
    [
        (doomed(), ["start"], "gives no start time"),
        (doomed(), ["start", "state"], "neither a state nor a start time"),
        (doomed(start=1_002 * HOUR), ["state"], "neither a state nor a start time"),
        (doomed(end=1_017 * HOUR), ["start", "state"], "neither a state nor a start time"),
        (doomed(state="BUSY"), [], "a state that jobrisk does not know"),
        (doomed(start=1_002 * HOUR), [], "is the time zone or a clock wrong?"),
    ],
)
def test_a_listing_that_cannot_be_scored_is_an_error(watch, job, without, said):
    assert said in watch([job], without=without, status=1)[0].stderr


def test_one_job_that_cannot_be_scored_holds_up_no_alert(watch):
    result, mails = watch([doomed(), doomed(start=None)], "--mail", status=1)
    assert ("1 of 2 jobs cannot be scored" in result.stderr, len(mails)) == (True, 1)


def test_a_mail_that_sendmail_has_queued_is_not_sent_again(watch, tmp_path):
    (tmp_path / "then").write_text("sys.exit(75)")
    result, mails = watch([doomed()], "--mail")
    assert ("taken to be queued" in result.stderr, len(mails), watch([doomed()], "--mail")[1]) == (True, 1, [])


class Killed(BaseException):
    pass


def kill(*arguments):
    raise Killed


@pytest.mark.parametrize(
    ("where", "step"), [(mailing.Mailer, "send"), (sys.modules["jobrisk.predictor.cli.watch"], "_show")]
)
def test_a_run_that_is_killed_loses_no_mail_and_no_alert(watch, monkeypatch, where, step):
    with monkeypatch.context() as patch:
        patch.setattr(where, step, kill)
        with pytest.raises(Killed):
            watch([doomed()], "--mail")
    result, mails = watch([doomed()], "--mail")
    assert "job 500" in result.stdout
    assert (len(mails), "did not learn whether its mail" in result.stderr) == (step == "send", step == "send")
    assert watch([doomed()], "--mail")[0].stdout == ""


@pytest.mark.parametrize("then", ["os.kill(os.getpid(), 9)", "sys.exit(137)", "import time; time.sleep(60)"])
def test_a_sendmail_that_never_answers_gets_one_mail_in_a_run_and_each_twice(watch, tmp_path, monkeypatch, then):
    monkeypatch.setattr(mailing, "TIMEOUT_S", 0.2)
    (tmp_path / "then").write_text(then)
    jobs = [doomed(cpus=20), doomed(user="v")]
    assert ["for u" in watch(jobs, "--mail", status=1)[0].stderr for _ in range(2)] == [True, True]
    (tmp_path / "then").unlink()
    monkeypatch.setattr(mailing, "TIMEOUT_S", 60)
    result, mails = watch(jobs, "--mail")
    assert ("It is not sent again" in result.stderr, [called[-1] for called, _ in mails]) == (True, ["v"])
