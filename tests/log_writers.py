"""Finished jobs, written as each scheduler would write them. A job is a dict; its times are seconds since 1970."""

import json
import time

import numpy as np

SACCT_FIELDS = "JobID,JobName,User,Account,Partition,Submit,Start,End,State,ReqCPUS,ReqTRES,Timelimit,NodeList,WorkDir"
JOB = {
    "job_id": "101",
    "user": "u1",
    "account": "g1",
    "partition": "q1",
    "name": "app1",
    "workdir": "/home/u1",
    "submit": 1_769_850_000,
    "start": 1_769_850_060,
    "end": 1_769_850_120,
    "cpus": 4,
    "mem_mb": 2_048,
    "time_limit_s": 3_600,
    "node_list": "n1",
    "state": "COMPLETED",
}


def random_jobs(count, seed, names=("app1", "app22")):
    random, jobs, submit = np.random.default_rng(seed), [], JOB["submit"]
    for number in range(count):
        submit += int(random.integers(1, 5_000))
        start, limit = submit + int(random.integers(900)), 60 * int(random.integers(2, 3_000))
        state = ["COMPLETED", "COMPLETED", "FAILED", "TIMEOUT", "CANCELLED"][random.integers(5)]
        cpus, user = int(random.integers(1, 65)), f"u{random.integers(1, 9)}"
        times = {"submit": submit, "start": start, "end": start + (limit if state == "TIMEOUT" else limit // 2)}
        sizes = {"cpus": cpus, "mem_mb": cpus * 512, "time_limit_s": limit}
        text = {"job_id": str(1_000 + number), "user": user, "name": names[random.integers(len(names))], "state": state}
        jobs.append(JOB | times | sizes | text | {"workdir": f"/home/{user}/run {number}"})
    return jobs


def local(seconds, shape="%Y-%m-%dT%H:%M:%S"):
    return time.strftime(shape, time.gmtime(seconds))


def clock(seconds):
    return f"{seconds // 3_600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def tres(job):
    return f"billing=1,cpu={job['cpus']},mem={job['mem_mb']}M,node=1"


def sacct_cells(job):
    text = (job[name] for name in ("job_id", "name", "user", "account", "partition"))
    times = (local(job[name]) for name in ("submit", "start", "end"))
    request = str(job["cpus"]), tres(job), clock(job["time_limit_s"])
    return [*text, *times, job["state"], *request, job["node_list"], job["workdir"]]


def sacct(jobs, delimiter="|"):
    return "".join(delimiter.join(cells) + "\n" for cells in [SACCT_FIELDS.split(","), *map(sacct_cells, jobs)])


def sacct_marked(jobs, mark="~k3Zq81Lm~"):
    return "".join(mark.join([*cells, "\n"]) for cells in [SACCT_FIELDS.split(","), *map(sacct_cells, jobs)])


def sacct_fixed(jobs):
    rows = [SACCT_FIELDS.split(","), ["-" * 40] * 14, *map(sacct_cells, jobs)]
    return "".join("".join(cell.encode().rjust(40).decode() + " " for cell in row) + "\n" for row in rows)


def xdmod(jobs):
    def cells(job):
        number, name, user, account, partition, submit, start, end, state, cpus, asked, limit, nodes, _ = sacct_cells(
            job
        )
        owner = [number, number, "c", partition, "normal", account, "g", "1", user, "1"]
        return [
            *owner,
            submit,
            submit,
            start,
            end,
            "00:01:00",
            "0:0",
            state,
            "1",
            "99",
            cpus,
            "1Mn",
            asked,
            asked,
            limit,
            nodes,
            name,
        ]

    return "".join("|".join(cells(job)) + "\n" for job in jobs)


def wrapped(number):
    return {"set": True, "infinite": False, "number": number}


def sacct_json(jobs, new=True, indent=2):
    def entry(job):
        asked = [
            {"type": "cpu", "name": "", "count": job["cpus"]},
            {"type": "mem", "name": None, "count": job["mem_mb"]},
        ]
        minutes = job["time_limit_s"] // 60
        times = {"submission": job["submit"], "start": job["start"], "end": job["end"]}
        return {name: job[name] for name in ("user", "account", "partition", "name")} | {
            "job_id": int(job["job_id"]),
            "array": {"job_id": 0, "task_id": {"set": False, "number": 0} if new else None, "task": ""},
            "time": times | {"limit": wrapped(minutes) if new else minutes},
            "state": {"current": [job["state"]] if new else job["state"]},
            "tres": {"requested": asked, "allocated": [{"type": "cpu", "name": "", "count": 999}]},
            "nodes": job["node_list"],
            "working_directory": job["workdir"],
        }

    return json.dumps({"meta": {"command": ["sacct"]}, "jobs": list(map(entry, jobs)), "errors": []}, indent=indent)


def squeue_json(jobs):
    def entry(job):
        return {name: job[name] for name in ("account", "partition", "name")} | {
            **{f"{name}_time": wrapped(job[name]) for name in ("submit", "start", "end")},
            "job_id": int(job["job_id"]),
            "user_name": job["user"],
            "job_state": job["state"] if isinstance(job["state"], list) else [job["state"]],
            "time_limit": wrapped(job["time_limit_s"] // 60),
            "tres_req_str": tres(job),
            "nodes": job["node_list"],
            "current_working_directory": job["workdir"],
        }

    return json.dumps({"jobs": list(map(entry, jobs))}, indent=2)


def jobcomp(jobs):
    return "".join(
        f"JobId={job['job_id']} UserId={job['user']}(7) GroupId=g(7) Name={job['name']} JobState={job['state']} "
        f"Partition={job['partition']} TimeLimit={job['time_limit_s'] // 60} StartTime={local(job['start'])} "
        f"EndTime={local(job['end'])} NodeList={job['node_list']} NodeCnt=1 ProcCnt={job['cpus']} "
        f"WorkDir={job['workdir']} ReservationName= Tres={tres(job)} Account={job['account']} QOS=normal WcKey= "
        f"Cluster=c SubmitTime={local(job['submit'])} DerivedExitCode=0:0 ExitCode=0:0 \n"
        for job in jobs
    )


def scontrol(jobs, between="\n   "):
    def lines(job):
        return [
            f"JobId={job['job_id']} JobName={job['name']}",
            f"UserId={job['user']}(7) GroupId=g(7) MCS_label=N/A",
            f"Priority=1 Nice=0 Account={job['account']} QOS=normal",
            f"JobState={job['state']} Reason=None Dependency=(null)",
            f"RunTime=00:00:01 TimeLimit={clock(job['time_limit_s'])} TimeMin=N/A",
            f"SubmitTime={local(job['submit'])} StartTime={local(job['start'])} EndTime={local(job['end'])}",
            f"Partition={job['partition']} ReqNodeList=(null) NodeList={job['node_list']}",
            f"NumNodes=1 NumCPUs=999 ReqTRES={tres(job)} AllocTRES=cpu=999",
            "Command=(null)",
            f"WorkDir={job['workdir']}",
            "StdErr=/dev/null",
        ]

    return "".join(between.join(lines(job)) + "\n\n" for job in jobs)


def pbs_line(job, event="E", *, torque=False, status=None, more=""):
    statuses = {"COMPLETED": 0, "FAILED": 1, "TIMEOUT": -11 if torque else -29, "CANCELLED": 271}
    sizes = f"nodes=1:ppn={job['cpus']}" if torque else f"select=1:ncpus={job['cpus']}"
    ending = f" end={job['end']} Exit_status={statuses[job['state']] if status is None else status}"
    return (
        f"{local(job['end'], '%m/%d/%Y %H:%M:%S')};{event};{job['job_id']}.server;user={job['user']} group=g "
        f'account="{job["account"]}" jobname={job["name"]} queue={job["partition"]} ctime={job["submit"]} '
        f"qtime={job['submit']} start={job['start']} exec_host={job['node_list']}/0-3 Resource_List.{sizes} "
        f"Resource_List.mem={job['mem_mb']}mb Resource_List.walltime={clock(job['time_limit_s'])}"
        f"{ending * (event in 'ER')}{more} resources_used.walltime={clock(job['end'] - job['start'])}\n"
    )


def pbs_deletion(job, by="u1", *, at=None, event="D"):
    stamp = local(at or job["end"], "%m/%d/%Y %H:%M:%S")
    return f"{stamp};{event};{job['job_id']}.server;{f'requestor={by}@login' if by else ''}\n"


def pbs(jobs, torque=False):
    return "".join(pbs_line(job, event, torque=torque) for job in jobs for event in "QSE")


def qstat_job(job):
    times = {"ctime": "submit", "stime": "start", "obittime": "end"}
    return {theirs: local(job[ours], "%a %b %e %H:%M:%S %Y") for theirs, ours in times.items()} | {
        "Job_Name": job["name"],
        "Job_Owner": f"{job['user']}@login",
        "Account_Name": job["account"],
        "job_state": "F",
        "queue": job["partition"],
        "exec_host": f"{job['node_list']}/0*4",
        "Resource_List": {"ncpus": job["cpus"], "mem": f"{job['mem_mb']}mb", "walltime": clock(job["time_limit_s"])},
        "Variable_List": {"PBS_O_WORKDIR": job["workdir"], "STEP": "one"},
        "Exit_status": {"COMPLETED": 0, "FAILED": 1, "TIMEOUT": -29, "CANCELLED": 271}[job["state"]],
    }


def qstat_json(jobs, others=None):
    entries = {f"{job['job_id']}.server": qstat_job(job) for job in jobs} | (others or {})
    return json.dumps({"timestamp": 1, "pbs_version": "23", "Jobs": entries}, indent=4, separators=(",", ":"))


def lsf_line(job, *, asked=(), hosts=None, index=0, reason=None, tail=(0,), request=None, effective="", status=768):
    hosts = [job["node_list"]] * 2 if hosts is None else hosts
    reason = {"TIMEOUT": 5, "CANCELLED": 14}.get(job["state"], 0) if reason is None else reason
    done = job["state"] == "COMPLETED"
    fields = [
        "JOB_FINISH",
        "10.1",
        job["end"],
        int(job["job_id"]),
        7,
        0,
        job["cpus"],
        job["submit"],
        0,
        0,
        job["start"],
    ]
    fields += [
        job["user"],
        job["partition"],
        f"rusage[mem={job['mem_mb']}]" if request is None else request,
        "",
        "",
        "login",
        job["workdir"],
    ]
    fields += [
        "",
        "",
        "",
        "file",
        len(asked),
        *asked,
        len(hosts),
        *hosts,
        64 if done else 32,
        1.0,
        job["name"],
        job.get("command", "run"),
    ]
    fields += [
        *[0] * 19,
        "",
        job["account"],
        0 if done else status,
        job["cpus"],
        "",
        "",
        index,
        0,
        0,
        "",
        "",
        "",
        "",
        0,
        "",
    ]
    fields += [reason, "", -1, "", "", "", "", -1, "", "", 0, "", 0, "", "", 1, 1058, "1", 1, "n1", 9, 0, 1, 1, 0]
    fields += [job["time_limit_s"], 0, 0, f"select[type == any] {effective}", *tail]
    return (
        " ".join('"' + field.replace('"', '""') + '"' if isinstance(field, str) else str(field) for field in fields)
        + "\n"
    )


def lsf(jobs):
    return "".join(map(lsf_line, jobs))


def sge_outcome(job):
    return {"COMPLETED": (0, 0), "FAILED": (0, 1), "TIMEOUT": (37, 137), "CANCELLED": (100, 137)}[job["state"]]


def sge_request(job):
    return f"-l h_rt={job['time_limit_s']},h_vmem={job['mem_mb'] // job['cpus']}M -pe smp {job['cpus']}"


def sge_line(job, *, scale=1, request=None, outcome=None, task=0, pe_task="NONE", maxvmem=0, cpu=0.2):
    fields = [job["partition"], job["node_list"], "g", job["user"], job["name"], job["job_id"], "sge", 0]
    fields += [*(job[name] * scale for name in ("submit", "start", "end")), *(outcome or sge_outcome(job))]
    fields += [job["end"] - job["start"], 0.076421, 0.145688, 5552, *[0] * 4, 27515, 1, 0, 256, 24, 0, 0, 0, 276, 68]
    fields += [job["account"], "defaultdepartment", "smp", job["cpus"], task, cpu, "0.000008", 0.002004]
    return ":".join(map(str, [*fields, request or sge_request(job), 0.0, pe_task, maxvmem, 0, 0])) + "\n"


def sge(jobs, scale=1):
    return "# Version: 8.1.9\n# \n" + "".join(sge_line(job, scale=scale) for job in jobs)


def univa_line(job, *, deleted_by="NONE", maxrss=0, **options):
    more = ["NONE", deleted_by, maxrss, 0, "login", job["workdir"], job.get("command", "qsub run"), 60.5]
    return ":".join(map(str, [sge_line(job, scale=1_000, **options).rstrip(), *more])) + "\n"


def sge_json_line(job, *, group="eusage", maxvmem=0, **changes):
    failed, status = sge_outcome(job)
    times = {"submission_time": "submit", "start_time": "start", "end_time": "end"}
    texts = {"owner": "user", "project": "account", "qname": "partition", "hostname": "node_list", "job_name": "name"}
    record = {"job_number": int(job["job_id"]), "task_number": 0, "account": "sge", "slots": job["cpus"]}
    record |= {theirs: job[ours] * 10**6 + 999_999 for theirs, ours in times.items()}
    record |= {theirs: job[ours] for theirs, ours in texts.items()}
    record |= {"category": sge_request(job), "failed": failed, "exit_status": status}
    record["usage"] = {"rusage": {"ru_wallclock": job["end"] - job["start"]}, group: {"maxvmem": float(maxvmem)}}
    return json.dumps(record | changes, separators=(",", ":")) + "\n"


def qacct(jobs, shape="%a %b %e %H:%M:%S %Y"):
    def record(job):
        failed, status = sge_outcome(job)
        fields = {"qname": job["partition"], "hostname": job["node_list"], "owner": job["user"]}
        fields |= {"project": job["account"], "jobname": job["name"], "jobnumber": job["job_id"], "taskid": "undefined"}
        fields |= {"account": "sge", "qsub_time": local(job["submit"], shape), "start_time": local(job["start"], shape)}
        fields |= {"end_time": local(job["end"], shape), "slots": job["cpus"], "failed": f"{failed} : why"}
        fields |= {"exit_status": status, "ru_wallclock": f"{job['end'] - job['start']}s", "maxvmem": "1.000MB"}
        return (
            "=" * 62
            + "\n"
            + "".join(f"{key:13}{value}\n" for key, value in (fields | {"category": sge_request(job)}).items())
        )

    return "".join(map(record, jobs))


def swf(jobs):
    began = min(job["submit"] for job in [JOB, *jobs])

    def numbers(job):
        times = job["submit"] - began, job["start"] - job["submit"], job["end"] - job["start"]
        request = job["cpus"], job["time_limit_s"], job["mem_mb"] * 1_024 // job["cpus"]
        status = {"COMPLETED": 1, "CANCELLED": 5}.get(job["state"], 0)
        return [
            job["job_id"],
            *times,
            999,
            1.5,
            -1,
            *request,
            status,
            job["user"][1:],
            1,
            job["name"][3:],
            1,
            -1,
            -1,
            -1,
        ]

    lines = ("".join(f"{number:>8} " for number in numbers(job)) + "\n" for job in jobs)
    return f"; Version: 2.2\n; UnixStartTime: {began}\n;\n" + "".join(lines)


# Each format's writer, and the columns that it cannot hold.
FORMATS = {
    "sacct": (sacct, []),
    "sacct, marked": (sacct_marked, []),
    "sacct, commas": (lambda jobs: sacct(jobs, ","), []),
    "sacct, two characters": (lambda jobs: sacct(jobs, "|#"), []),
    "sacct, fixed width": (sacct_fixed, []),
    "sacct, no header": (xdmod, ["workdir"]),
    "sacct --json": (sacct_json, []),
    "sacct --json, old, on one line": (lambda jobs: sacct_json(jobs, new=False, indent=None), []),
    "squeue --json": (squeue_json, []),
    "jobcomp": (jobcomp, []),
    "scontrol": (scontrol, []),
    "scontrol -o": (lambda jobs: scontrol(jobs, " "), []),
    "PBS Pro": (pbs, ["workdir"]),
    "Torque": (lambda jobs: pbs(jobs, torque=True), ["workdir"]),
    "qstat": (qstat_json, []),
    "LSF": (lsf, []),
    "Grid Engine": (sge, ["workdir"]),
    "Grid Engine, milliseconds": (lambda jobs: sge(jobs, 1_000), ["workdir"]),
    "Univa": (lambda jobs: "".join(map(univa_line, jobs)), []),
    "Cluster Scheduler 9": (lambda jobs: "".join(map(sge_json_line, jobs)), ["workdir"]),
    "qacct": (qacct, ["workdir"]),
    "SWF": (swf, ["workdir", "node_list"]),
}
