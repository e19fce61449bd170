import json
import os
import re
import signal
import socket
import threading
import time
from contextlib import contextmanager

import pandas as pd
import pytest

from jobrisk.predictor import Predictor, read_jobs
from sandbox import JOBRISK, sandbox, wait_for

pytestmark = pytest.mark.slurm
ODD_NAME = "$(touch x)'\"; os.exit()"
FORGING_NAME = "|\x1f" * 12 + "\n99\x1fsandbox\x1falice"


@pytest.fixture(scope="module")
def slurm():
    """Three users' jobs, of which half are read by `train` and half by `update`."""
    with sandbox() as box:

        def batch():
            work = [("alice", "secret_relax", "exit 127"), ("alice", "sound", "true"), ("bob", FORGING_NAME, "true")]
            work.append(("carol", ODD_NAME, "exit 1"))
            box.finish([box.sbatch(*job).stdout for job in work * 4])

        box.jobrisk("train", "--slurm", "--since", int(time.time()) - 86_400)
        box.jobs_at_first = Predictor(box.model).manifest.jobs
        batch()
        box.held = box.sbatch("bob", "held", "true", "--hold", "-t", "5").stdout.strip()
        box.jobrisk("train", "--slurm", "--since", int(time.time()) - 86_400)
        box.run("root", "scontrol", "update", f"JobId={box.held}", "TimeLimit=9")
        box.run("root", "scancel", box.held)
        box.unseen = box.sbatch("bob", "held", "true", "--hold").stdout.strip()
        box.run("root", "scancel", box.unseen)
        batch()
        box.jobrisk("update", "--slurm")
        yield box


def test_no_job_is_lost_or_doubled_and_a_request_stays_as_first_seen(slurm):
    slurm.jobrisk("update", "--slurm")
    jobs = read_jobs(slurm.model / Predictor(slurm.model).manifest.history_folder).set_index("job_id")
    assert (slurm.jobs_at_first, len(jobs)) == (0, 34)
    assert jobs["state"].to_dict() == slurm.states() | dict.fromkeys([slurm.held, slurm.unseen], "CANCELLED")
    assert jobs["time_limit_s"][slurm.held] == 300
    assert set(jobs["name"]) == {"secret_relax", "sound", FORGING_NAME, "held", ODD_NAME.replace('"', "`")}


def test_slurm_and_its_store_give_one_audit_and_the_status_has_judged_the_update(slurm):
    from_slurm = json.loads(slurm.run("root", JOBRISK, "audit", "--slurm", "--format", "json").stdout)
    predictor = Predictor(slurm.model)
    assert from_slurm["totals"] == predictor.audit(since="now-7days").totals
    assert (from_slurm["site"], from_slurm["totals"]["failed"]) == ("sandbox", 16)
    status = predictor.status()
    assert (status.healthy, status.recent.jobs, status.recent.failures) == (True, 32, 16)
    assert len(predictor.manifest.updates) >= 3


def test_an_ordinary_account_reads_everything_under_a_limit_on_the_range_of_queries(slurm):
    with (slurm.folder / "etc" / "slurmdbd.conf").open("a") as configuration:
        configuration.write("MaxQueryTimeRange=08:00:00\n")
    slurm.run("root", "sacctmgr", "--immediate", "reconfigure")
    assert "Too wide" in slurm.run("alice", "sacct", "-S", "now-1days", check=False).stderr
    # Root is exempt, and alice may be unable to run this Python. So only sacct runs as her.
    (folder := slurm.folder / "as-alice").mkdir()
    real = slurm.run("root", "sh", "-c", "command -v sacct").stdout.strip()
    (folder / "sacct").write_text(f'#!/bin/sh\nexec setpriv --reuid alice --regid alice --clear-groups {real} "$@"\n')
    (folder / "sacct").chmod(0o755)
    train = [JOBRISK, "train", "--slurm", "--since", int(time.time()) - 86_400, "--model", folder / "model"]
    slurm.run("root", "sh", "-c", f'PATH={folder}:$PATH exec "$@"', "sh", *train)
    assert Predictor(folder / "model").manifest.jobs == 34


def test_a_repeat_of_the_failing_application_is_warned_about_once_and_ranks_top(slurm):
    with slurm.serving():
        good, bad, again = (
            slurm.sbatch("alice", name, "true", "-H") for name in ("sound", "secret_relax", "secret_relax")
        )
    assert good.stderr == again.stderr == ""
    risk, why, advice = bad.stderr.splitlines()
    assert risk.startswith("jobrisk: this job's risk of failure is ")
    assert why.startswith("jobrisk: why: 5 of your last 5 jobs like this one (named secret_relax in ")
    assert "a command that was not found" in advice
    assert bad.stdout.strip().isdecimal()
    before = slurm.run("root", "scontrol", "show", "job", bad.stdout.strip()).stdout
    table = slurm.jobrisk("score", "--slurm", "--user", "alice").splitlines()
    assert [line.split()[4] for line in table[1:4]] == ["secret_relax", "secret_relax", "sound"]
    assert slurm.run("root", "scontrol", "show", "job", bad.stdout.strip()).stdout == before
    slurm.run("root", "scancel", "-u", "alice")


@pytest.fixture
def served(slurm):
    """A server that has warned nobody yet. The jobs that the test holds are cancelled after it."""
    with slurm.serving():
        yield slurm
    slurm.run("root", "scancel", "--partition=batch")


def risky(slurm, *options):
    command = ["sbatch", "-J", "secret_relax", *options, "--wrap", "exit 127"]
    return slurm.run("alice", *command, check=False)


def warnings(done):
    return done.stderr.count("jobrisk: this job's risk of failure is ")


def test_only_a_job_that_is_submitted_aloud_is_warned_about_or_begins_the_cool_down(served):
    for options, status in ((["--test-only"], 0), (["-p", "no_such"], 1), (["-w", "no_such"], 1), (["-HQ"], 0)):
        done = risky(served, "-o", "gone/out", *options)
        assert (done.returncode, done.stdout, "jobrisk" in done.stderr) == (status, "", False)
    assert "jobrisk" not in served.run("alice", "srun", "-J", "secret_relax", "true").stderr
    done = risky(served, "-H", "-o", "gone/out")
    assert warnings(done) == 1
    assert ("output directory" in done.stderr) == (served.version() < (23, 2))
    assert re.fullmatch(r"Submitted batch job \d+\n", done.stdout)


def test_a_warning_that_came_too_late_to_be_shown_begins_no_cool_down(slurm):
    with slurm.serving() as server:
        os.killpg(server.pid, signal.SIGSTOP)
        unheard = risky(slurm, "-H")
        os.killpg(server.pid, signal.SIGCONT)
        heard = risky(slurm, "-H")
    slurm.run("root", "scancel", "-u", "alice")
    assert (warnings(unheard), warnings(heard)) == (0, 1)


def test_with_no_cool_down_each_submission_warns_once_and_keeps_its_output_and_status(served):
    with served.filtering(served.hook.replace("cool_down_s = 600", "cool_down_s = 0")):
        mixed, array = risky(served, "--parsable", "-H", ":", "-n1"), risky(served, "--parsable", "-H", "-a", "1-3")
        waited = risky(served, "--parsable", "--wait")
    assert [(warnings(done), done.stdout.strip().isdecimal()) for done in (mixed, array, waited)] == [(1, True)] * 3
    assert (mixed.returncode, array.returncode, waited.returncode) == (0, 0, 127)


def test_a_sites_own_filter_still_decides_with_the_hook_pasted_after_it(served):
    own = """
        function slurm_cli_setup_defaults(options) options["comment"] = "ours" return slurm.SUCCESS end
        function slurm_cli_pre_submit(options) return options["qos"] and slurm.ERROR or slurm.SUCCESS end
        function slurm_cli_post_submit(_, job_id) io.stderr:write("ours: ", job_id, "\\n") return slurm.SUCCESS end
    """
    with served.filtering(own + served.hook):
        refused, taken = risky(served, "-H", "--qos", "normal"), risky(served, "-H", "--parsable")
    assert (refused.returncode, warnings(refused), warnings(taken)) == (1, 0, 1)
    assert taken.stderr.startswith(f"ours: {taken.stdout}")
    assert served.run("root", "squeue", "-ho", "%k", "-j", taken.stdout.strip()).stdout == "ours\n"


def test_configless_slurm_sends_the_whole_hook(served):
    if served.version() < (23, 2):
        pytest.skip("on 22.05, a command that fetches its configuration looks for cli_filter.lua only on disk")
    no_files = 'mount -t tmpfs none /etc/slurm && SLURM_CONF_SERVER=127.0.0.1 exec "$@"'
    as_alice = ["setpriv", "--reuid", "alice", "--regid", "alice", "--init-groups"]
    sbatch = ["sbatch", "-H", "-J", "secret_relax", "-D", served.folder / "home" / "alice", "--wrap", "true"]
    assert warnings(served.run("root", "unshare", "--mount", "sh", "-c", no_files, "sh", *as_alice, *sbatch)) == 1


def test_the_slurm_is_the_one_asked_for(slurm):
    assert slurm.version() >= ((24, 11) if os.environ.get("SLURM_SANDBOX_UNPACKED") else (22, 5))


def test_a_name_or_path_is_only_text(served):
    said = served.sbatch("carol", ODD_NAME, "true", "-H", "-o", f"{ODD_NAME}/out").stderr
    told = f"the output directory {served.folder}/home/carol/{ODD_NAME} does not exist" in said
    assert told == (served.version() < (23, 2))
    assert "5 of your last 5 jobs like this one" in said
    assert not list(served.folder.glob("home/*/x"))


def test_a_missing_directory_is_told_only_where_it_fails_the_job(served):
    home = served.folder / "home" / "bob"
    (script := home / "job.sh").write_text("#!/bin/sh\n#SBATCH -J logs -o /dev/null -e %x/%j\n")
    card = served.jobrisk("score", "--script", script, "--workdir", home, "--user", "bob")
    done = served.run("bob", "sbatch", "--parsable", "-H", script)
    assert "logs, bob" in served.run("root", JOBRISK, "score", "--slurm", "--socket", served.socket).stdout
    served.run("root", "scontrol", "release", done.stdout.strip())
    failed = served.finish([done.stdout]) == ["FAILED"]
    assert [f"the error directory {home}/logs does not exist" in said for said in (done.stderr, card)] == [failed] * 2
    assert failed == (served.version() < (23, 2))


def test_bob_learns_nothing_of_alice(slurm):
    def as_bob(route, body):
        return slurm.run(
            "bob", "curl", "-s", "--unix-socket", slurm.socket, "--data-binary", body, f"http://j/{route}"
        ).stdout

    alices = {"job-name": "secret_relax", "chdir": f"{slurm.folder}/home/alice"}
    with slurm.serving():
        assert (
            as_bob("score", json.dumps({"options": {"user": "alice"}}))
            == "you are bob, and can score only your own jobs"
        )
        assert json.loads(as_bob("listing", "job_id,user\n1,alice\n"))["scores"] == []
        imitation, other = (
            json.loads(as_bob("score", json.dumps({"options": options})))["scores"][0]
            for options in (alices, {"job-name": "unheard_of", "chdir": "/nowhere"})
        )
    assert (imitation["p_fail"], imitation["reasons"]) == (other["p_fail"], other["reasons"])
    assert slurm.run("bob", "ls", slurm.model, check=False).returncode


@contextmanager
def misbehaving(path, answer):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        path.chmod(0o666)
        listener.listen()

        def reply():
            with listener.accept()[0] as connection:
                connection.recv(65_536)
                connection.sendall(answer)

        if answer:
            threading.Thread(target=reply, daemon=True).start()
        yield
    path.unlink()


@pytest.mark.parametrize("answer", [b"", b"\0\x1b[2Jgarbage", b"HTTP/1.0 200 OK\r\n\r\n\x1b[2Jgarbage\n"])
def test_sbatch_is_unharmed_by_a_server_that_is_stopped_hung_or_wrong(slurm, answer):
    stopped = slurm.sbatch("alice", "secret_relax", "true", "-H")
    with misbehaving(slurm.socket, answer):
        broken = slurm.sbatch("alice", "secret_relax", "true", "-H")
    assert [(done.stdout.strip().isdecimal(), done.stderr) for done in (stopped, broken)] == [(True, "")] * 2
    slurm.run("root", "scancel", "-u", "alice")


def test_a_job_that_is_heading_for_its_limit_gets_one_mail_and_its_neighbour_none(slurm):
    """The history is made up, since real timeouts take too long. The two running jobs are real."""
    now, model, mails = int(time.time()), slurm.folder / "watched", slurm.folder / "mails"
    (sendmail := slurm.folder / "sendmail").write_text(f'#!/bin/sh\necho "called with $*" >> {mails}\ncat >> {mails}\n')
    sendmail.chmod(0o755)
    earlier = [
        {"job_id": f"old_{name}{n}", "name": name, "state": state, "end": now - 9_000 + runtime + n}
        for n in range(8)
        for name, state, runtime in (("endless", "TIMEOUT", 600), ("sound", "COMPLETED", 300))
    ]
    history = pd.DataFrame(earlier).assign(user="alice", submit=now - 9_000, start=now - 9_000, time_limit_s=600)
    Predictor.train(history, model)
    doomed, sound = (
        slurm.sbatch("alice", name, "sleep 900", "-t", "10").stdout.strip() for name in ("endless", "sound")
    )

    def running():
        return slurm.run("root", "squeue", "-ht", "R", "-o", "%i %l %e").stdout.splitlines()

    before = wait_for(lambda: len(found := running()) == 2 and found)
    time.sleep(1)
    watch = JOBRISK, "watch", "--slurm", "--model", model, "--mail", "--sendmail", sendmail
    first, second = (slurm.run("root", *watch).stdout for _ in range(2))
    table = slurm.run("root", JOBRISK, "score", "--running", "--slurm", "--model", model).stdout.splitlines()
    after = running()
    slurm.run("root", "scancel", "-u", "alice")
    assert first.startswith(f"alice's job {doomed} (endless) is likely to reach its time limit (mailed)")
    assert (second, after) == ("", before)
    assert re.findall("called with (.*)", mails.read_text()) == ["-i -- alice"]
    assert [line.split()[0] for line in table[1:3]] == [doomed, sound]


def test_the_partitions_real_limits_and_each_jobs_peak_are_read(slurm):
    model = slurm.folder / "limited"
    hungry = "srun -n2 /usr/bin/python3 -c 'import time; x = b\"x\" * 100_000_000; time.sleep(5)'"
    job = slurm.sbatch("bob", "hungry", hungry, "-n2", "-N1", "--mem=1G").stdout.strip()
    assert slurm.finish([job]) == ["COMPLETED"]
    for name, settings in (("idle", []), ("closed", ["AllowAccounts=nobody"])):
        slurm.run("root", "scontrol", "create", f"PartitionName={name}", "Nodes=ALL", "MaxTime=30", *settings)
    slurm.run("root", JOBRISK, "train", "--slurm", "--since", int(time.time()) - 3_600, "--model", model)
    for name in ("idle", "closed"):
        slurm.run("root", "scontrol", "delete", f"PartitionName={name}")
    predictor, asked = Predictor(model), pd.DataFrame({"user": ["bob"], "name": "hungry", "partition": "idle"})
    assert 190 < read_jobs(model / predictor.manifest.history_folder).set_index("job_id")["peak_mem_mb"][job] < 260
    too_long = predictor.score(asked.assign(time_limit_s=3_600)).iloc[0]
    assert too_long["advice"] == ["lower --time to 0:30:00, or use a partition that allows more"]
    assert predictor.score(asked.assign(partition="idel"))["wait_note"].item() == "Slurm lists no partition idel"
    compared = set(predictor.compare_partitions(asked.assign(time_limit_s=600))["partition"])
    assert ({"idle", "batch"} <= compared, "closed" in compared) == (True, False)


def node_states(slurm):
    return slurm.run("root", "sinfo", "-hN", "-p", "batch", "-o", "%T %E").stdout.splitlines()


def test_a_jobs_own_fault_and_a_broken_checker_drain_nothing(slurm):
    slurm.break_node1("drain")
    slurm.finish([slurm.sbatch("bob", "lost", "true", "-w", "node2", "-D", "/no/such/folder").stdout])
    assert "job fault: working_directory" in (slurm.folder / "log" / "check.log").read_text()
    checker = slurm.folder / "etc" / "jobrisk_node_check.py"
    code = checker.read_text()
    checker.write_text("not Python")
    assert slurm.finish([slurm.sbatch("bob", "sound", "true", "-w", "node1").stdout]) == ["COMPLETED"]
    wait_for(lambda: node_states(slurm) == ["idle none"] * 2)
    slurm.break_node1("report")
    checker.write_text(code)


def test_a_faulty_node_is_drained_and_its_job_completes_on_the_other(slurm):
    slurm.break_node1("report")
    assert slurm.finish([slurm.sbatch("bob", "work", slurm.needs_local).stdout]) == ["FAILED"]
    wait_for(lambda: node_states(slurm) == ["idle none"] * 2)
    slurm.break_node1("drain")
    assert slurm.finish([slurm.sbatch("bob", "work", slurm.needs_local).stdout]) == ["COMPLETED"]
    assert node_states(slurm)[0] == "drained jobrisk: command: it failed"
    assert "jobrisk" not in slurm.run("root", "sinfo", "-hN", "-O", "Comment").stdout
    assert not node_states(slurm)[1].startswith("drain")


def test_a_node_that_registered_wrongly_counts_towards_the_cap():
    with sandbox() as box:
        box.configure("NodeName=node2", "GresTypes=gpu\nNodeName=node2 Gres=gpu:1")
        box.restart()
        wait_for(lambda: node_states(box)[1].startswith("inval "))
        box.break_node1("drain")
        assert box.finish([box.sbatch("bob", "sound", "true").stdout]) == ["COMPLETED"]
        assert "left in service: too many nodes are out" in (box.folder / "log" / "check.log").read_text()
        assert not node_states(box)[0].startswith("drain")
