"""A PBS hook that runs the node checker. It has not been run on a real PBS server.

qmgr -c "create hook jobrisk event='execjob_begin,execjob_end', alarm=60, fail_action=none"
qmgr -c "import hook jobrisk application/x-python default jobrisk_pbs_hook.py"
"""

import subprocess

import pbs

CHECKER = ["/usr/bin/python3", "-I", "-S", "/etc/jobrisk/jobrisk_node_check.py", "/etc/jobrisk/jobrisk-node.conf"]
TAKE_OUT = 77

event, reason = pbs.event(), ""
try:
    done = subprocess.run([*CHECKER, "--pbs"], stdout=subprocess.PIPE, timeout=50)
    if done.returncode == TAKE_OUT:
        node = event.vnode_list[pbs.get_local_nodename()]
        node.state = pbs.ND_OFFLINE
        node.comment = reason = done.stdout.decode().splitlines()[-1]
except Exception as error:
    pbs.logmsg(pbs.LOG_WARNING, f"jobrisk: could not tell: {error}")

if reason and event.type == pbs.EXECJOB_BEGIN:
    event.job.rerun()
    event.reject(reason)
event.accept()
