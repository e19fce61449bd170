"""A private two-node Slurm, with jobrisk's hooks as `jobrisk hooks` writes them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

SCRIPT = Path(__file__).with_name("slurm-sandbox")
JOBRISK = Path(sys.executable).with_name("jobrisk")


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.2)
    return found


class Sandbox:
    def __init__(self, folder):
        self.folder, self.socket, self.model = folder, folder / "socket", folder / "model"

    def run(self, user, *command, check=True):
        home = self.folder / "home" / user
        command = [self.folder / "bin" / "slurm-as", user, *map(str, command)]
        environment = {"PATH": os.environ["PATH"]}
        done = subprocess.run(
            command, cwd=home if home.exists() else "/", env=environment, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stderr
        return done

    def sbatch(self, user, name, script, *options):
        return self.run(user, "sbatch", "--parsable", "-J", name, *options, "--wrap", script)

    def jobrisk(self, *arguments):
        return self.run("root", JOBRISK, *arguments, "--model", self.model).stdout

    def version(self):
        year, month = re.findall(r"\d+", self.run("root", "sinfo", "--version").stdout)[:2]
        return int(year), int(month)

    def states(self):
        lines = self.run("root", "sacct", "-aXnP", "-S", "now-1days", "-o", "JobID,State").stdout.splitlines()
        return {job: state.split()[0] for job, state in (line.split("|") for line in lines)}

    def finish(self, jobs):
        """Wait until the accounting has the jobs' ends. Returns their states."""

        def ended():
            known = self.states()
            states = [known.get(job.strip(), "PENDING") for job in jobs]
            return not {"PENDING", "RUNNING", "REQUEUED"} & set(states) and states

        wait_for(lambda: not set(map(str.strip, jobs)) & set(self.run("root", "squeue", "-ho", "%i").stdout.split()))
        return wait_for(ended)

    @contextmanager
    def serving(self):
        command = [
            self.folder / "bin" / "slurm-as",
            "root",
            JOBRISK,
            "serve",
            "--model",
            self.model,
            "--socket",
            self.socket,
        ]
        server = subprocess.Popen(command, start_new_session=True)
        try:
            wait_for(self.socket.exists)
            yield server
        finally:
            os.killpg(server.pid, 9)
            server.wait()
            self.socket.unlink()

    @contextmanager
    def filtering(self, lua):
        """With another cli_filter.lua."""
        path = self.folder / "etc" / "cli_filter.lua"
        path.write_text(lua)
        try:
            yield
        finally:
            path.write_text(self.hook)

    def configure(self, old, new):
        path = self.folder / "etc" / "slurm.conf"
        path.write_text(path.read_text().replace(old, new))

    def restart(self):
        for verb in ("down", "up"):
            subprocess.run([SCRIPT, verb, self.folder], check=True)

    def break_node1(self, mode):
        """Each node's /local is a folder here. node1 loses it, and a job that lands there fails at once."""
        (self.folder / "local" / "node2").mkdir(parents=True, exist_ok=True)
        self.needs_local = f"test -d {self.folder}/local/$SLURMD_NODENAME && sleep 1"
        (self.folder / "etc" / "jobrisk-node.conf").write_text(
            f"[checker]\nmode = {mode}\nmax_out_share = 0.5\nlog = {self.folder}/log/check.log\n"
            f"[command]\nrun = sh -c 'test -d {self.folder}/local/$SLURMD_NODENAME'\n"
        )


@contextmanager
def sandbox(deadline_s=3):
    """The hook waits longer than it does by default, so that a busy machine fails no test."""
    folder = Path(tempfile.mkdtemp(prefix="jobrisk-slurm-", dir="/tmp"))
    try:
        subprocess.run([SCRIPT, "up", folder], env=os.environ | {"SLURM_SANDBOX_NODES": "2"}, check=True)
        box, etc = Sandbox(folder), folder / "etc"
        subprocess.run([JOBRISK, "hooks", folder / "hooks"], check=True, capture_output=True)
        for name in ("jobrisk_node_check.py", "jobrisk-node.conf"):
            shutil.copy(folder / "hooks" / name, etc)
        for when in ("prolog.d", "epilog.d"):
            shutil.copy(folder / "hooks" / "jobrisk-node-check.sh", etc / when)
        hook = (folder / "hooks" / "cli_filter.lua").read_text().replace("/run/jobrisk/socket", str(box.socket))
        hook = hook.replace("/opt/jobrisk/bin/jobrisk", str(JOBRISK))
        box.hook = re.sub(r"deadline_s = [\d.]+", f"deadline_s = {deadline_s}", hook) if deadline_s else hook
        (etc / "cli_filter.lua").write_text(box.hook)
        box.configure("SchedulerParameters=", "SchedulerParameters=nohold_on_prolog_fail,")
        box.run("root", "scontrol", "reconfigure")
        yield box
    finally:
        subprocess.run([SCRIPT, "down", folder])
        shutil.rmtree(folder)
