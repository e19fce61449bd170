"""A job's sizes from Slurm's lists of trackable and generic resources (TRES and GRES)."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Floats
from jobrisk.predictor.readers import values
from jobrisk.predictor.readers.raw import categorised, each_number
from jobrisk.predictor.readers.slurm.gres import entry, gpus_in

PER_UNIT = ("tres_per_job", "tres_per_node", "tres_per_task", "tres_per_socket")
"""Between them, these hold every request for GPUs. A TRES list has them only at sites that account for them."""
LISTS = ("tres", "req_gres", "gres", "alloc_tres", "alloc_gres", *PER_UNIT)
_ENTRIES = {"nodes": "node", "cpus": "cpu", "mem_mb": "mem"}


def with_sizes(columns: pd.DataFrame) -> pd.DataFrame:
    sizes: dict[str, pd.Series[Any]] = {}
    if "mem_per_cpu_or_node" in columns and {"cpus", "nodes"} <= set(columns):
        # squeue does not say which, so it is certain only with one CPU on each node.
        memory = columns["mem_per_cpu_or_node"].astype("str").str.strip()
        sizes["mem_mb"] = (memory + "n").where((columns["cpus"] == columns["nodes"]) & memory.str.match(r"\d"))
    columns = columns.assign(
        **{name: columns[name].astype("str").astype("category") for name in LISTS if name in columns}
    )
    for ours, name in _ENTRIES.items():
        if "tres" in columns:
            sizes[ours] = categorised(columns["tres"], partial(entry, name=name))
        elif "alloc_tres" in columns and ours not in columns:
            sizes[ours] = categorised(columns["alloc_tres"], partial(entry, name=name))
    for ours in sizes.keys() & set(columns):
        # TRES gives the job's total, where the other fields may be per node or abbreviated.
        sizes[ours] = _or_else(sizes[ours], columns[ours])
    columns = columns.assign(**sizes)
    return columns if set(LISTS).isdisjoint(columns) else columns.assign(gpus=_gpus(columns))


def _or_else(first: pd.Series[str], second: pd.Series[Any]) -> pd.Series[str]:
    known = first.notna() & (first != "")
    return first if known.all() else first.astype("str").where(known, second.astype("str"))


def _gpus(columns: pd.DataFrame) -> pd.Series[str]:
    """What each row asked for, or else what it was given. Only the row itself is evidence."""

    def each(name: str, parse: Callable[[str], Any] = gpus_in) -> Floats:
        return each_number(columns[name], parse) if name in columns else np.full(len(columns), np.nan)

    def first_above_zero(counts: list[Floats], otherwise: Floats) -> pd.Series[str]:
        found = pd.Series(np.select([count > 0 for count in counts], counts, otherwise), columns.index)
        return categorised(found, lambda number: number.removesuffix(".0"))

    asked = [each("tres"), each("tres_per_job")]
    if not {"req_gres", "gres", *PER_UNIT}.isdisjoint(columns):
        nodes = each("nodes", values.count)
        asked += [
            each("tres_per_node") * nodes,
            each("tres_per_task") * each("tasks", values.count),
            each("tres_per_socket") * each("sockets_per_node", values.count) * nodes,
            each("gres") * np.fmax(nodes, 1),
            each("req_gres", lambda gres: gpus_in(gres.replace("PER_JOB:", ""))),
            each("req_gres", lambda gres: "PER_NODE:" in gres and gpus_in(gres.replace("PER_NODE:", ""))) * nodes,
        ]
    none = each("tres", lambda tres: entry(tres, "gres/gpu") == "0") == 1
    if set(PER_UNIT) <= set(columns):
        # A shard, or a share through MPS, is part of a GPU.
        none |= np.all(
            [each(name, lambda gres: not re.search("gpu|shard|mps", gres)) == 1 for name in PER_UNIT], axis=0
        )
    given = [each("alloc_tres"), each("alloc_gres")]
    if "gpus" not in columns:
        return first_above_zero([*asked, *given], np.where(none, 0, np.nan))
    requested = _or_else(first_above_zero(asked, np.full(len(columns), np.nan)), columns["gpus"])
    return _or_else(requested, first_above_zero(given, np.where(none, 0, np.nan)))
