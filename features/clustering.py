"""Clusters of each user's job names and directories.

A name or path is first reduced to a key, in which letters matter most, then separators, then digits. Each new key
then joins the most similar of its user's earlier clusters, or founds one. The result depends only on the set of
jobs, never on the order in which their records arrived, and a later job never changes an earlier one's cluster.
"""

import copy
import re
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz import fuzz, process

from jobrisk.features.arrays import MISSING, Distinct, Hashes, Ints, places_in, within

type Clustering = Literal["fuzzy", "keys", "off"]
SIMILARITY = 80
# These two bound the work for each key.
NEWEST_CLUSTERS = 128
COMPARED_CHARACTERS = 64

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A letter after a digit tells a hash (3fa9c01) from a word and a number (cfd1024).
_HASH = r"(?<![^\W_])(?=[0-9a-f]*\d[a-f])[0-9a-f]{7,}(?![^\W_])"
_RANDOM_PART = re.compile(f"{_UUID}|{_HASH}")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_NUMERIC_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[t_ -][0-2]\d(?:[-:.]?[0-5]\d){1,2})?"
_WORDY_DATE = rf"(^|[^\p{{L}}\d])(?:\d+[-_.]?{_MONTH}(?:[-_.]?\d+)?|{_MONTH}[-_.]?\d+)($|[^\p{{L}}\d])"


def patterns(texts: pa.Array) -> pa.Array:
    """Lower case, with each hash, date and run of digits as `#`: `Relax_12-3fa9c01` gives `relax_#-#`."""
    texts = pc.utf8_lower(texts)
    # The look-arounds need Python's slow engine, so only likely texts go through it.
    likely = pc.and_(*(pc.match_substring_regex(texts, mark) for mark in ("[0-9a-f]{7}", r"\d[a-f]|-[0-9a-f]{12}")))
    if masked := [_RANDOM_PART.sub("0", text) for text in texts.filter(likely).to_pylist()]:
        texts = pc.replace_with_mask(texts, likely, pa.array(masked, texts.type))
    texts = _replaced(_replaced(texts, _NUMERIC_DATE, "0"), _WORDY_DATE, r"\1#\2")
    return _replaced(texts, r"[\p{N}#]+", "#")


def letters(masked: pa.Array) -> pa.Array:
    """The letters of each pattern. One without letters, such as `#_#`, keeps its shape."""
    only = _replaced(masked, r"[^\p{L}\p{M}]+", "")
    return pc.if_else(pc.equal(only, ""), masked, only)


def path_letters(paths: pa.Array) -> pa.Array:
    """The letters of each component, `#` for one with none: `/proj/2026/Run_1/` gives `/proj/#/run`."""
    components = pc.utf8_rtrim(_replaced(patterns(paths), r"/+", "/"), "/")
    marked = _replaced(components, r"/[^\p{L}\p{M}/]+", "/#")
    only = _replaced(marked, r"([\p{L}\p{M}])[^\p{L}\p{M}/]+", r"\1")
    return _replaced(only, r"#([\p{L}\p{M}])", r"\1")


def parents(paths: pa.Array) -> pa.Array:
    return _replaced(paths, r"/?[^/]*$", "")


def leaves(paths: pa.Array) -> pa.Array:
    return _replaced(paths, r"^[^\x00]*/", "")


def _replaced(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """By Arrow's engine, which knows the letters of every script."""
    if not len(texts):
        return texts
    if r"\p" in pattern and not pc.string_is_ascii(texts).false_count:
        # Those classes take milliseconds to compile.
        pattern = pattern.replace(r"\p{L}", "a-z").replace(r"\p{M}", "").replace(r"\p{N}", "0-9")
    return pc.replace_substring_regex(texts, pattern, replacement)


@dataclass(frozen=True)
class Keys:
    """Each job's key. Keys compete only within a scope: a user for names, and a parent directory for paths."""

    ids: Hashes
    scopes: Hashes
    texts: pa.Array
    places: Ints
    """Each job's place in `texts`."""

    @classmethod
    def of(cls, column: Distinct, texts: pa.Array, scopes: Hashes) -> Keys:
        return cls(within(scopes, column.hashes(texts)), scopes, texts, column.places)


class _Entry(NamedTuple):
    """A row of the cluster table. `cluster` is the id of the key that founded the cluster."""

    scope: int
    first_seen: int
    key: str
    id: int
    user: str
    cluster: int = 0


CLUSTER_COLUMNS = dict(zip(_Entry._fields, ("uint64", "int64", "str", "uint64", "str", "uint64"), strict=True))
_NO_KEYS = pd.DataFrame(columns=list(CLUSTER_COLUMNS)).astype(CLUSTER_COLUMNS)


class Clusters:
    """The cluster of every key that has been seen. It is never changed: `extended` gives another.

    Parameters
    ----------
    table : what `table` gave earlier, for all users or for some.
    """

    def __init__(self, table: pd.DataFrame | None = None) -> None:
        self._table = (
            _NO_KEYS if table is None else table.sort_values(["scope", "first_seen", "key"], ignore_index=True)
        )
        self._columns = {name: self._table[name].to_numpy() for name in ("scope", "first_seen", "id", "cluster")}
        self._texts = {name: pa.array(self._table[name]) for name in ("key", "user")}
        self._by_id = np.argsort(self._columns["id"])
        self._ids = self._columns["id"][self._by_id]
        self.added: dict[int, _Entry] = {}
        """The keys that are new or reassigned since the table was made."""

    @property
    def table(self) -> pd.DataFrame:
        if not self.added:
            return self._table
        # As objects, since pandas would round a mix of small and large hashes through floats.
        added = pd.DataFrame(list(self.added.values()), dtype=object).astype(CLUSTER_COLUMNS)
        return pd.concat([self._table[~self._table["id"].isin(added["id"])], added], ignore_index=True)

    def of(self, ids: Hashes) -> Hashes:
        """The cluster of each key, or MISSING."""
        found = self._looked_up(ids, "cluster", MISSING)
        if self.added:
            added = np.array(sorted((each.id, each.cluster) for each in self.added.values()), dtype=np.uint64)
            places = places_in(added[:, 0], ids)
            found = np.where(places >= 0, added[places, 1], found)
        return np.asarray(found)

    def extended(self, keys: Keys, users: pa.Array, submit: Ints) -> Clusters:
        """With these jobs' keys too. A late record may show a key to be older, and reassign those that followed it."""
        rows = np.flatnonzero((keys.ids != MISSING) & (submit < self._looked_up(keys.ids, "first_seen", 2**62)))
        if not len(rows):
            return self
        if self.added and np.isin(keys.scopes[rows], np.array([e.scope for e in self.added.values()], np.uint64)).any():
            return Clusters(self.table).extended(keys, users, submit)
        rows = rows[np.argsort(submit[rows], kind="stable")]
        rows = rows[np.unique(keys.ids[rows], return_index=True)[1]]
        texts = keys.texts.take(keys.places[rows]).to_pylist()
        columns = keys.scopes[rows].tolist(), submit[rows].tolist(), texts, keys.ids[rows].tolist()
        fresh = sorted(map(_Entry, *columns, users.take(rows).to_pylist(), strict=True))
        result = copy.copy(self)
        result.added = dict(self.added)
        for _, entries in groupby(fresh, attrgetter("scope")):
            result.added |= self._assigned(list(entries))
        return result

    def _looked_up(self, ids: Hashes, column: str, default: Any) -> Any:
        if not len(self._ids):
            return np.full(ids.shape, default)
        places = places_in(self._ids, ids)
        rows = self._by_id[places]
        values = self._columns[column][rows]
        return np.where(places >= 0, values, default)

    def _assigned(self, fresh: list[_Entry]) -> dict[int, _Entry]:
        """The clusters of one scope's new keys, which are in order, and of its known keys that came no earlier."""
        scope, columns = np.uint64(fresh[0].scope), self._columns
        first, after = columns["scope"].searchsorted(scope), columns["scope"].searchsorted(scope, "right")
        later = first + columns["first_seen"][first:after].searchsorted(fresh[0].first_seen)
        rows = first + np.flatnonzero(columns["cluster"][first:later] == columns["id"][first:later])[-NEWEST_CLUSTERS:]
        founders = _Founders(self._texts["key"].take(rows).to_pylist(), columns["id"][rows].tolist())
        if later < after:
            known = map(_Entry._make, self._table.iloc[later:after].itertuples(index=False))
            fresh = sorted({each.id: each for each in (*known, *fresh)}.values())
        assigned = {}
        for _, together in groupby(fresh, attrgetter("first_seen")):
            # Clusters from the same second come last, so they cannot hide history that a job would have had.
            same_second = _Founders()
            for each in together:
                cluster = founders.nearest(each.key) or same_second.nearest(each.key)
                if cluster is None:
                    same_second.add([each.key], [each.id])
                assigned[each.id] = each._replace(cluster=cluster or each.id)
            founders.add(same_second.keys, same_second.ids)
        return assigned


class _Founders:
    """The keys that founded one scope's newest clusters."""

    def __init__(self, keys: Iterable[str] = (), ids: Iterable[int] = ()) -> None:
        self.keys: deque[str] = deque(maxlen=NEWEST_CLUSTERS)
        self.ids: deque[int] = deque(maxlen=NEWEST_CLUSTERS)
        self.add(keys, ids)

    def add(self, keys: Iterable[str], ids: Iterable[int]) -> None:
        self.keys.extend(key[:COMPARED_CHARACTERS] for key in keys)
        self.ids.extend(ids)

    def nearest(self, key: str) -> int | None:
        match = process.extractOne(key[:COMPARED_CHARACTERS], self.keys, scorer=fuzz.ratio, score_cutoff=SIMILARITY)
        return self.ids[match[2]] if match else None
