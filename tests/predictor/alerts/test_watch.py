import email
import email.policy
import json
import os
import sys

import pytest

from jobrisk.features.vocabulary import HOUR
from jobrisk.predictor import Predictor
from sites import T0, table

NOW = T0 + 1_000 * HOUR
JOB = {"name": "md", "partition": "long", "cpus": 10, "time_limit_s": 48 * HOUR}
ODD_NAME = "md\nBcc: x\r\n.\n=?utf-8?q?=0AX:_y?= \x1b[2J é"
ODD_USERS = ["-oQ/tmp", "|program", "/file", "a,b", "a b"]


def doomed(**others):
    return JOB | {"submit": 969 * HOUR, "start": 969 * HOUR, "state": "RUNNING"} | others


@pytest.fixture
def watch(jobrisk, tmp_path, monkeypatch):
    """Runs the command on some running jobs. The stub sendmail keeps each mail, and fails while `down` exists."""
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
    Predictor.train(table(*timeouts, *sound, *chain), tmp_path / "model")
    (tmp_path / "sendmail").write_text(
        f"#!{sys.executable} -IS\nimport json, os, sys\n"
        "if os.path.exists('down'): sys.exit('no route')\n"
        "print(json.dumps([sys.argv[1:], sys.stdin.read()]), file=open('mails', 'a'))\n"
    )
    (tmp_path / "sendmail").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def run(jobs, *options, now=NOW, status=0):
        (tmp_path / "mails").write_text("")
        table(*({"job_id": str(500 + n)} | job for n, job in enumerate(jobs))).to_parquet(tmp_path / "running.parquet")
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
    requeued = doomed(submit=2_000 * HOUR, start=2_000 * HOUR)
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


def test_without_its_record_or_a_sendmail_it_sends_nothing_and_says_why(watch, tmp_path):
    assert "no such program" in watch([doomed()], "--mail", "--sendmail", "absent", status=1)[0].stderr
    (tmp_path / "model" / "alerts.sqlite").write_text("not a database " * 99)
    result, mails = watch([doomed()], "--mail", status=1)
    assert ("the record of alerts cannot be used" in result.stderr, mails) == (True, [])
