#!/bin/sh
# Slurm's Prolog and Epilog. Any status but 0 drains the node, so only the checker's own "take it out" passes
# through: a missing Python, a crash or a hang does not.
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
export PATH
timeout -s KILL 60 python3 -I -S /etc/slurm/jobrisk_node_check.py /etc/slurm/jobrisk-node.conf
[ $? -eq 77 ] && exit 1
exit 0
