"""Array types, and the hashes that name a group the same way in every process."""

from collections.abc import Container
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

type Bools = NDArray[np.bool_]
type Ints = NDArray[np.int64]
type Floats = NDArray[np.floating[Any]]
type Hashes = NDArray[np.uint64]

MISSING = np.uint64(0)
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Distinct:
    """A column's distinct values, so that each is worked on once."""

    def __init__(self, column: pd.Series[Any] | pa.Array) -> None:
        values = pa.array(column.array) if isinstance(column, pd.Series) else column
        encoded = (values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values).dictionary_encode()
        self.texts: pa.Array = encoded.dictionary
        places = encoded.indices.fill_null(-1) if encoded.null_count else encoded.indices
        self.places: Ints = places.to_numpy()
        """Each row's place in `texts`, or -1."""

    def hashes(self, derived: pa.Array | None = None) -> Hashes:
        """For each row, a 64-bit hash of its value or of what was derived from it, or MISSING."""
        values = (self.texts if derived is None else derived).to_numpy(zero_copy_only=False)
        return np.asarray(np.concatenate([pd.util.hash_array(values, categorize=False), [MISSING]])[self.places])

    def among(self, wanted: Container[str | None]) -> Bools:
        """For each row, whether its value is one of those. A missing one is None."""
        return np.array([text in wanted for text in (*self.texts.to_pylist(), None)])[self.places]


def hashed(column: pd.Series[Any] | pa.Array) -> Hashes:
    return Distinct(column).hashes()


def scrambled(numbers: Hashes) -> Hashes:
    """A hash of each whole number. That of 0 is MISSING."""
    numbers = numbers * _GOLDEN_RATIO
    return (numbers ^ (numbers >> np.uint64(29))) * _GOLDEN_RATIO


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


def places_in(ordered: Hashes, hashes: Hashes) -> Ints:
    """Where each hash stands among some that are in order, or -1."""
    if not len(ordered):
        return np.full(hashes.shape, -1)
    places = ordered.searchsorted(hashes) % len(ordered)
    return np.where(ordered[places] == hashes, places, -1)
