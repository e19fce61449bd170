import re
from collections import Counter
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
import pytest

from jobrisk.features.encoding import encode
from jobrisk.features.schema import AT_SUBMISSION
from jobrisk.models import retraining
from jobrisk.models.estimators import CANDIDATES
from jobrisk.models.failure import Failure
from jobrisk.predictor import Predictor, Settings
from jobrisk.predictor.readers.values import memory_mb, requested_time_s
from sites import blank_site, ordered, with_failures

FAILURES = {
    "TIMEOUT": "at its time limit",
    "OUT_OF_MEMORY": "out of memory",
    "NODE_FAIL": "with its node",
    "FAILED": "",
}
UNITS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400}
FAILED = re.compile(
    r"(?:(?P<failed>\d+) of your last (?P<jobs>\d+) jobs|your last job)"
    r"(?P<group> like this one \(named (?P<name>\S+) in (?P<folder>\S+)\)| with this request|)"
    r" failed,? (?:the latest |most recently )?(?P<age>\d+) (?P<unit>[a-z]+?)s? ago, (?P<ending>[^;]*)"
    r"(?P<mended>; but the latest (?P<since>\d+ )?succeeded)?(?P<none>; none succeeded)?"
)


@pytest.fixture(scope="module")
def told(site, trained_once):
    """(job, reason, the jobs that had ended, the moment), for many requests at several moments."""
    predictor, found = Predictor(trained_once), []
    for now in site[:1_000]["end"].nlargest(40)[::13] + pd.Timedelta(seconds=90):
        past = site[:1_000][site["submit"][:1_000] < now]
        requests = past.drop_duplicates(["user", "name", "time_limit_s"])[list(AT_SUBMISSION)].tail(200)
        requests = pd.concat([requests, requests[:1].assign(user="new"), requests[:20].assign(name="fresh")])
        requests = requests.assign(job_id=[f"new{n:03}" for n in range(len(requests))], submit=now, array_id=None)
        jobs = ordered(pd.concat([past, requests]))
        jobs = jobs.assign(**{name: encode(jobs).group(name) for name in ("application", "request")})
        ended = jobs[jobs["end"] < now].sort_values("end", kind="stable")[::-1]
        for score in predictor.score(requests, now=now).itertuples():
            assert len(score.reasons) <= 3 * (score.p_fail >= 0.2)
            found += [(jobs[jobs["job_id"] == score.job_id].iloc[0], reason, ended, now) for reason in score.reasons]
    return found


def check_failures(said, job, ended, now):
    group = "application" if said["name"] else "request" if said["group"] else "user"
    last = ended[ended[group] == job[group]].head(int(said["jobs"] or 1))
    failed = last[last["state"].isin(FAILURES)]
    assert (len(failed), len(last)) == (int(said["failed"] or 1), int(said["jobs"] or 1))
    latest = failed.iloc[0]
    assert (now - latest["end"]).total_seconds() // UNITS[said["unit"]] == int(said["age"])
    size = {"TIMEOUT": "time_limit_s", "OUT_OF_MEMORY": "mem_mb"}.get(latest["state"])
    had_less = ", though it had less than this one" * bool(size and latest[size] < job[size])
    assert said["ending"] == (FAILURES[latest["state"]] or f"with exit code {latest['exit_code']}") + had_less
    assert bool(said["none"]) == (len(failed) < len(last) and "COMPLETED" not in set(last["state"]))
    assert (last["state"] == "COMPLETED").cumprod().sum() == int(said["since"] or bool(said["mended"]))
    if said["name"]:
        assert all(fnmatchcase(name, said["name"]) for name in [job["name"], *last["name"]])
        assert all(fnmatchcase(folder, said["folder"]) for folder in [job["workdir"], *last["workdir"]])


def test_every_number_in_a_reason_is_in_the_log(told):
    checked = Counter()
    for job, reason, ended, now in told:
        like = ended[ended["application"] == job["application"]]
        if said := FAILED.fullmatch(reason):
            check_failures(said, job, ended, now)
        elif said := re.fullmatch(r"a recent job like this one ran for (\S+), and this one's limit is (\S+)", reason):
            assert requested_time_s(said[2]) == job["time_limit_s"]
            assert pd.Timedelta(said[1].replace("-", " days ")) in (like["end"] - like["start"])[:5].tolist()
        elif said := re.fullmatch("it asks for (.*), and your last job like it to succeed had (.*)", reason):
            for words, whose in zip(said.groups(), (job, like[like["state"] == "COMPLETED"].iloc[0]), strict=True):
                if words.startswith("a limit"):
                    assert requested_time_s(words.split()[-1]) == whose["time_limit_s"]
                else:
                    assert memory_mb(words.split()[0]) == whose["mem_mb" if "memory" in words else "cpus"]
        elif said := re.fullmatch(r"jobs of at least (\d+) users have failed on this site in the last hour", reason):
            lately = ended[ended["state"].isin(FAILURES) & (ended["end"] >= now - pd.Timedelta(hours=1))]
            assert lately["user"].nunique() >= int(said[1])
        else:
            none = {
                "none of your recently finished jobs is like this one": like,
                "you have no recently finished job to go by": ended[ended["user"] == job["user"]],
            }
            assert none[reason].empty
        checked[said and said.re] += 1
    assert checked[FAILED] > 50
    assert len(checked) >= 3


def test_nothing_of_another_users_appears(tmp_path):
    """Two users run the same failing application under one account. Only alice's texts and codes are odd."""
    site = blank_site(600, users=2)
    alice = site["user"] == "u0"
    site = with_failures(site, np.where(alice, 0.9, 0.6)).assign(
        user=np.where(alice, "alice", "bob"),
        account="shared",
        job_id=np.where(alice, "SECRET", "") + site["job_id"],
        name=np.where(alice, "relaxation_SECRET", "relaxation_1"),
        workdir=np.where(alice, "/project/run/SECRET", "/project/run/1"),
        exit_code=np.where(alice, 113, 2),
    )
    predictor = Predictor.train(site, tmp_path)
    asked = pd.DataFrame({"name": ["relaxation_2", "relaxation", "x"], "workdir": "/project/run", "account": "shared"})
    everyone = pd.concat([asked.assign(user=user) for user in ("bob", "carol", "alice")], ignore_index=True)
    everyone.loc[[0, 6], "workdir"] = ["/project/run/2", "/project/run/SECRET"]
    scores = predictor.score(everyone, now=site["end"].max() + pd.Timedelta(minutes=5))
    texts = (scores["reasons"] + scores["advice"]).map(" ".join).groupby(everyone["user"]).sum()
    assert "113" in texts["alice"]
    assert not re.search("SECRET|alice|113", texts["bob"] + texts["carol"])
    assert "failed" not in texts["carol"].replace("on this site failed", "")


@pytest.mark.parametrize("candidate", CANDIDATES)
@pytest.mark.usefixtures("only_failure")
def test_a_reason_is_what_the_winning_model_relied_on(candidate, tmp_path, monkeypatch):
    """Failure follows the name alone. u0's other jobs fail too, by their names, but that is not why."""
    monkeypatch.setitem(retraining.TARGETS, "failure", Failure({candidate: CANDIDATES[candidate]}))
    site = blank_site(900, users=3).assign(name=np.random.default_rng(1).choice(["broken", "sound"], 900))
    predictor = Predictor.train(with_failures(site, site["name"] == "broken"), tmp_path, Settings(method="coarse"))
    assert predictor.windows[-1].winner == candidate
    jobs = pd.DataFrame({"user": "u0", "name": ["broken", "sound"]})
    broken, sound = predictor.score(jobs, now=site["end"].max() + pd.Timedelta(minutes=5))["reasons"]
    assert broken[0].startswith("5 of your last 5 jobs like this one (named broken) failed")
    assert sound == []
