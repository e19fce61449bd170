"""The fields that jobrisk asks sacct and squeue for, and Slurm's standard ones that it has no use for."""

import re

SACCT_FORMAT = (
    "JobID,Cluster,User,Account,Partition,QOS,JobName,Submit,Start,End,"
    "State,ExitCode,ReqNodes,ReqCPUS,ReqMem,ReqTRES,Timelimit,NodeList,Reason,TRESUsageInTot,WorkDir"
)
SQUEUE_FORMAT = (
    "JobArrayID,Cluster,UserName,Account,Partition,QOS,Name,State,SubmitTime,StartTime,TimeLimit,tres-alloc,"
    "NumTasks,Sockets,tres-per-job,tres-per-node,tres-per-task,tres-per-socket,Reason,WorkDir"
)
_FAMILIES = (
    "(?:ave|max|min)(?:cpu|disk|pages|rss|vmsize|tmp) tres consumedenergy cputime elapsed reqcpufreq reserv resv "
    "planned std wckey qos derived admin system array hetjob packjob container licenses segment restart sched "
    "burstbuffer gres priority id(?:assoc|block|qos|resv|wckey|group) time(?:eligible|suspended|left|min|used|$)"
)
_NAMES = (
    "associd blockid comment constraints dbindex eligible extra failednode flags gid group layout mcslabel ntasks "
    "suspended totalcpu usercpu sluid originalsluid exclusive oversubscribe "
    "accruetime allocsid boardspernode contiguous corespec corespersocket cpuspertask cpuspertres deadline "
    "dependency eligibletime excnodes features groupid mempertres nice origin pendingtime prefer requeue sct "
    "socketspernode tasks threadspercore "
    "batchscript dbflags deleted envhashinx envvars jobdbinx killrequid modtime nodeinx reqmemcpu scripthashinx "
    "statereasonprev tracksteps"
)
STANDARD = re.compile(rf"(?:{'|'.join(_FAMILIES.split())})\w*|{'|'.join(_NAMES.split())}")
"""Matches a whole plain name."""
