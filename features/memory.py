"""Features from the peak memory of the user's earlier jobs. Sizes are on a log scale."""

from functools import partial

import numpy as np

from jobrisk.features import history, neighbours
from jobrisk.features.arrays import Floats, Ints
from jobrisk.features.history import CLOSE, CLOSEST, REQUEST_FEATURES, WIDE
from jobrisk.features.query import AsOfQuery, Feature, Groups

QUANTILES = (0.5, 0.9)
VIEWS = ("recent", "burst")
NEWEST = {"user": 24, "application": 16, "name": 4}
_PLACE = np.log1p(np.concatenate([np.arange(count) for count in NEWEST.values()]), dtype=np.float32)


def largest_peak(query: AsOfQuery, groups: Groups, newest: int) -> Floats:
    largest = query.ended(groups).largest("peak_mem_mb", newest)
    return np.where(largest > 0, np.log1p(largest), np.nan)


def last_peak(query: AsOfQuery, groups: Groups) -> Floats:
    return query.own.log_peak[history.last(query, groups, "measured")]


def _last_peaks(query: AsOfQuery) -> dict[str, Floats]:
    peaks = query.own.log_peak[query.ended(CLOSE).newest(16)].astype(np.float64)
    count = np.where((known := ~np.isnan(peaks)).any(axis=-1), known.sum(axis=-1), np.nan)
    mean = np.nansum(peaks, axis=-1) / count
    return {"typical_peak": mean, "peak_spread": np.sqrt(np.nansum((peaks - mean[..., None]) ** 2, axis=-1) / count)}


def _like_peaks(query: AsOfQuery) -> dict[str, Floats]:
    rows: Ints = np.hstack([query.ended((group,))[0].newest(count) for group, count in NEWEST.items()])
    peaks, gaps = query.own.log_peak[rows], neighbours.gaps(query, slice(None), rows, _PLACE)
    found: dict[str, Floats] = {}
    order = np.argsort(peaks, axis=1, kind="stable")
    for view in VIEWS:
        weights = neighbours.likeness(gaps, view) * ~np.isnan(peaks)
        reached = np.take_along_axis(weights, order, axis=1).cumsum(axis=1, dtype=np.float64)
        found[f"{view}_peak_support"] = np.log(reached[:, -1] + 1e-9)
        for level in QUANTILES:
            place = np.take_along_axis(order, (reached >= level * reached[:, -1:]).argmax(axis=1)[:, None], axis=1)
            found[f"{view}_{100 * level:.0f}_peak"] = np.take_along_axis(peaks, place, axis=1)[:, 0]
    return found


FEATURES = [
    *REQUEST_FEATURES,
    Feature("last_peak", WIDE, "The last peak", last_peak),
    *(
        Feature(
            f"largest_{newest}_peak",
            groups,
            f"The largest peak of the last {newest} jobs",
            partial(largest_peak, newest=newest),
        )
        for newest, groups in ((5, CLOSE), (20, WIDE), (100, CLOSE))
    ),
    *Feature.family(
        _last_peaks, CLOSE, typical_peak="The geometric mean of the last 16 peaks", peak_spread="Their spread"
    ),
    *(
        feature
        for view in VIEWS
        for feature in Feature.family(
            _like_peaks,
            ("similar",),
            **{f"{view}_peak_support": f"The total likeness of the jobs with a peak, in {neighbours.VIEWS[view][0]}"},
            **{f"{view}_{100 * level:.0f}_peak": f"The {level:.0%} quantile of their peaks" for level in QUANTILES},
        )
    ),
    Feature(
        "measured",
        CLOSE,
        "How many of the last 100 jobs succeeded with a known peak",
        lambda query, groups: np.log1p(query.ended(groups).total("measured_success", 100)),
    ),
    Feature("since_end", CLOSEST, "The time since the last job ended", history.since_last),
    Feature(
        "submit_gap",
        CLOSEST,
        "The time between the previous submission and this one",
        partial(history.submit_gap, back=0),
    ),
    Feature("typical_runtime", CLOSEST, "The geometric mean of the last 8 runtimes", history.typical_runtime),
    *(
        Feature(
            f"{size}_vs_success",
            CLOSEST,
            f"The change in {word} since the last success",
            partial(history.size_change, size=size),
        )
        for size, word in (("cpus", "CPUs"), ("mem_mb", "memory"))
    ),
]
