"""Array types, and the hashes that name a group the same way in every process."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Bools: TypeAlias = NDArray[np.bool_]
Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.floating[Any]]
Hashes: TypeAlias = NDArray[np.uint64]

MISSING = np.uint64(0)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


def hashed(values: "pd.Series[Any]") -> Hashes:
    """A 64-bit hash of each value, or MISSING where there is none."""
    codes, distinct = pd.factorize(values)
    if pd.api.types.is_numeric_dtype(values):
        hashes = pd.util.hash_array(distinct.to_numpy(dtype=np.int64) + 1)
    else:
        hashes = pd.util.hash_array(distinct.to_numpy(dtype=object), categorize=False)
    return np.append(hashes, MISSING)[codes]


def combined(first: Hashes, *others: Hashes) -> Hashes:
    """One hash for each row's tuple of hashes. Missing parts count as a value."""
    for other in others:
        first = (first ^ (first >> np.uint64(31))) * _GOLDEN_RATIO + other + np.uint64(1)
    return first


def within(scope: Hashes, part: Hashes) -> Hashes:
    """The hash of (scope, part), or MISSING where the part is."""
    return np.where(part == MISSING, MISSING, combined(scope, part))


def uniform(hashes: Hashes, salt: int) -> Floats:
    """A number in [0, 1) for each hash: a random draw that no other row can disturb."""
    return (pd.util.hash_array(hashes + np.uint64(salt)) >> np.uint64(11)) / 2.0**53
