"""Slurm's host lists, such as `node[01-04,9]`."""

import re
from collections.abc import Iterable
from functools import cache

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

MOST_NODES = 256
"""The failure of a larger job says next to nothing about any one node."""
_PLAIN = re.compile(r"[\w.-]+", re.ASCII)
_HOSTS = re.compile(r"([\w.-]*)(?:\[([\d,-]+)\]([\w.\[\]-]*))?(?:,|$)", re.ASCII)


def expanded(host_lists: Iterable[str]) -> list[list[str]]:
    """Each list's nodes, or none for one that is too long or is no host list."""

    # Whole lists are seldom repeated, but their ranges often are.
    @cache
    def hosts(text: str) -> list[str]:
        too_many = [""] * (MOST_NODES + 1)
        if any(int(last) - int(first) >= MOST_NODES for first, last in re.findall(r"\[(\d{1,18})-(\d{1,18})\]", text)):
            return too_many
        try:
            nodes = NodeSet(text, resolver=RESOLVER_NOGROUP)
        except NodeSetException:
            return []
        return list(nodes) if len(nodes) <= MOST_NODES else too_many

    def one(text: str) -> list[str]:
        if "/" in text:
            # PBS's form: n3/0*4+n4/0*4
            text = ",".join(dict.fromkeys(chunk.partition("/")[0] for chunk in text.split("+")))
        if _PLAIN.fullmatch(text):
            return [text]
        if _HOSTS.sub("", text) or re.search(r"\d{19}", text):
            return []
        found: list[str] = []
        for head, ranges, tail in _HOSTS.findall(text):
            if ranges:
                found += (*hosts(f"{head}[{each}]{tail}") for each in ranges.split(","))
            elif head:
                found.append(head)
        return found if len(found) <= MOST_NODES else []

    return [one(text) for text in host_lists]


def folded(nodes: Iterable[str]) -> str:
    return str(NodeSet.fromlist(list(nodes), resolver=RESOLVER_NOGROUP))
