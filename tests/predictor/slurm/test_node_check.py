import ast
import os
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from jobrisk.predictor.slurm import hooks

FILES = Path(hooks.__file__).with_name("hook_files")
CHECKER = FILES / "jobrisk_node_check.py"
NO_SPACE = "[scratch]\npaths = /\nmin_free_mb = 999999999999\n"


@pytest.fixture
def check(tmp_path):
    """Runs the checker as node n0's Prolog, against stand-ins for sinfo and scontrol."""

    def run(checks, mode="drain", states=("idle",) * 20, **environment):
        listing = "".join(
            f"n{number}|{state}\n" if "|" in state else f"n{number}|{state}|(null)\n"
            for number, state in enumerate(states)
        )
        for name, script in {
            "sinfo": f"printf '{listing}'",
            "scontrol": f'echo "$@" | grep DRAIN >> {tmp_path}/drained; true',
        }.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)
        timeout_s = 0.3 if "sleep" in checks else 30
        settings = f"[checker]\nmode = {mode}\ntimeout_s = {timeout_s}\nscheduler_bin = {tmp_path}\n"
        (tmp_path / "conf").write_text(settings + checks)
        environment = {"SLURMD_NODENAME": "n0", "SLURM_SCRIPT_CONTEXT": "prolog_slurmd"} | environment
        command = [sys.executable, "-I", "-S", CHECKER, tmp_path / "conf"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        drained = (tmp_path / "drained").read_text() if (tmp_path / "drained").exists() else ""
        return SimpleNamespace(status=done.returncode, said=done.stdout, drained=drained)

    return run


@pytest.mark.parametrize(
    "checks",
    [
        NO_SPACE,
        "[mounts]\npaths = /no/such/mount",
        "[memory]\nmin_total_mb = 999999999",
        "[cpus]\ncount = 99999",
        "[gpus]\ncount = 99",
        "[infiniband]\nports = mlx9_9:1",
        "[daemons]\nnames = no-such-daemon",
        "[command]\nrun = /bin/false",
        "[shared_mounts]\npaths = /no/such/mount\ndrain = yes",
        "[command]\nrun = /bin/sleep 60\ndrain_on_timeout = yes",
    ],
)
def test_a_node_fault_drains_with_a_reason_that_names_the_check(check, checks):
    result = check(checks)
    assert result.status == 77
    assert result.drained.startswith(
        f"update NodeName=n0 State=DRAIN Reason=jobrisk: {checks[1 : checks.index(']')]}: "
    )


@pytest.mark.parametrize(
    ("checks", "options", "said"),
    [
        (NO_SPACE, {"mode": "report"}, "node fault: scratch"),
        (NO_SPACE, {"states": ["idle"] * 18 + ["drained", "down*"]}, "too many nodes are out"),
        (NO_SPACE, {"states": ["idle", "idle|jobrisk: about to drain", "idle"]}, "too many nodes are out"),
        (NO_SPACE, {"states": ["idle", "inval", "idle"]}, "too many nodes are out"),
        ("[mounts]\npaths = /, /proc", {}, "by spaces alone"),
        ('[mounts]\npaths = "/proc"', {}, "by spaces alone"),
        ("[daemons]\nnames = /usr/sbin/munged", {}, "by spaces alone"),
        (NO_SPACE, {"states": ["idle"]}, "too many nodes are out"),
        (NO_SPACE, {"states": []}, "could not tell: checker"),
        (NO_SPACE + "drian = no", {}, "has no setting drian"),
        (NO_SPACE, {"mode": "on"}, "mode should be"),
        ("[shared_mounts]\npaths = /no/such/mount", {}, "node fault: shared_mounts"),
        ("[load]\nmax_per_cpu = -1", {}, "node fault: load"),
        ("[available_memory]\nmin_mb = 999999999", {}, "node fault: available_memory"),
        ("[command]\nrun = /bin/sleep 60", {}, "could not tell: command: no answer in time"),
        ("[command]\nrun = /no/such/program", {}, "could not tell: command"),
        ("[cpus]\ncount = many", {}, "could not tell: cpus"),
        ("not a config", {}, "could not tell: checker"),
        ("", {"SLURM_JOB_WORK_DIR": "/no/such/folder"}, "job fault: working_directory"),
    ],
)
def test_everything_else_is_only_logged(check, checks, options, said):
    result = check(checks, **options)
    assert (result.status, result.drained) == (0, "")
    assert said in result.said


def test_an_administrators_reason_is_kept_and_an_epilog_never_fails(check):
    assert check(NO_SPACE, states=["draining", "idle"]).drained == ""
    result = check(NO_SPACE, SLURM_SCRIPT_CONTEXT="epilog_slurmd")
    assert (result.status, bool(result.drained)) == (0, True)


SCHEDULER = runpy.run_path(str(CHECKER))["Scheduler"]


def takes_out(states, pbs=False):
    """Whether node n0 ends up out, and whether it was drained for that, where there is room for one."""
    scheduler = SCHEDULER({"max_out_share": "0.1"}, pbs)
    line = "n{}\n     Mom = n\n     state = {}\n\n" if pbs else "n{}|{}|(null)\n"
    scheduler.node = "n0"
    scheduler._ask = MagicMock(return_value="".join(line.format(*each) for each in enumerate(states)))
    return scheduler.take_out("why"), "State=DRAIN" in str(scheduler._ask.call_args_list)


def marked(words, marks):
    return [word + mark for word in words.split() for mark in marks]


WORKING = "idle mixed allocated completing"
EVERY_MARK = ["", *"*~#!%$@^"]
IN_SERVICE = [
    *marked(WORKING, ["", *"~#!%@"]),
    *("allocated+", "mixed-", "planned", "reserved", "blocked", "perfctrs", "cloud"),
    *("power_down", "power_up", "powered_down", "powering_down", "powering_up"),
]
OUT_WITH_A_REASON = [
    *marked("down drained draining", EVERY_MARK),
    *marked("fail failing reboot", ["", "*"]),
    *("inval", "reboot^", "reboot_issued"),
]
OUT_WITHOUT = [
    *marked(WORKING, "*$^"),
    *marked("future", EVERY_MARK),
    *marked("maint unknown", ["", "*"]),
    *("?", "", "a_new_state", "idle&"),
]


def test_the_cap_counts_every_slurm_node_that_takes_no_jobs_and_any_unknown_state():
    counted = [
        state for state in IN_SERVICE + OUT_WITH_A_REASON + OUT_WITHOUT if not takes_out(["mixed", state, "idle"])[0]
    ]
    assert counted == OUT_WITH_A_REASON + OUT_WITHOUT


def test_a_faulty_node_is_drained_in_any_state_unless_that_would_overwrite_a_reason():
    assert {takes_out([state, "idle"]) for state in OUT_WITH_A_REASON} == {(True, False)}
    assert {takes_out([state, "idle"]) for state in IN_SERVICE + OUT_WITHOUT} == {(True, True)}
    assert {takes_out([state, "inval", "idle"]) for state in IN_SERVICE + OUT_WITHOUT} == {(False, False)}


def test_the_cap_counts_every_pbs_node_that_takes_no_jobs():
    working = ["free", "busy", "job-busy", "job-sharing", "job-exclusive,resv-exclusive", "sleep", "wait-provisioning"]
    out = ["offline", "job-busy,offline", "state-unknown,down", "Stale", "maintenance", "unresolvable", "a-new-state"]
    assert [state for state in working + out if not takes_out(["free", state, "free"], pbs=True)[0]] == out


def test_a_log_that_hangs_does_not_stop_a_drain(check, tmp_path):
    os.mkfifo(tmp_path / "log")
    assert check(f"log = {tmp_path}/log\n{NO_SPACE}").status == 77


def test_a_first_config_passes_on_its_own_node(check):
    config = subprocess.run([sys.executable, CHECKER, "--write-config"], capture_output=True, text=True).stdout
    assert "mode = report" in config
    result = check(config.partition("\n\n")[2])
    assert (result.status, "could not tell" in result.said) == (0, False)


def test_leftovers_are_those_of_users_with_no_job_or_login():
    checker = runpy.run_path(str(CHECKER))["check_leftovers"]
    tree = [(1, "init", 0, 0), (2, "slurmstepd", 1, 0), (3, "job", 2, 1001), (4, "nohup", 1, 1001), (5, "old", 1, 1002)]
    table = [(pid, {"Name": name, "PPid": str(parent), "Uid": str(uid)}) for pid, name, parent, uid in tree]
    checker.__globals__["processes"] = lambda: table
    section = SimpleNamespace(getint=lambda name, default: default, get=lambda name, default: default)
    assert list(checker(section)) == ["1 processes belong to no job, such as 5"]


@pytest.mark.parametrize("path", sorted(CHECKER.parent.glob("*.py")), ids=lambda path: path.name)
def test_the_nodes_files_are_python_3_6_and_standard_library(path):
    tree = ast.parse(path.read_text(), feature_version=(3, 6))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    assert imported <= sys.stdlib_module_names | {"pbs"}


@pytest.mark.parametrize(("status", "rerun"), [(77, True), (0, False), (1, False)])
def test_the_pbs_hook_against_a_stand_in(monkeypatch, status, rerun):
    pbs = MagicMock()
    pbs.event().type = pbs.EXECJOB_BEGIN
    monkeypatch.setitem(sys.modules, "pbs", pbs)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(returncode=status, stdout=b"why\n"))
    runpy.run_path(str(FILES / "jobrisk_pbs_hook.py"))
    assert pbs.event().job.rerun.called == (pbs.event().vnode_list["n"].state is pbs.ND_OFFLINE) == rerun


def test_hooks_writes_the_files_and_overwrites_no_edit(jobrisk, tmp_path):
    assert "cli_filter.lua" in jobrisk("hooks", "out").stdout
    jobrisk("hooks", "out")
    (tmp_path / "out" / "jobrisk-node.conf").write_text("ours")
    assert "exists, and differs" in jobrisk("hooks", "out", status=1).stderr
    assert (tmp_path / "out" / "jobrisk-node.conf").read_text() == "ours"
