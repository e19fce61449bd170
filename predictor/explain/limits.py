"""The time limit and the memory to advise, as numbers. Live scores and the replay both come here."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jobrisk.features.arrays import Bools, Floats, Ints
from jobrisk.features.registry import HISTORY, MEMORY, FeatureFrame, FeatureSet
from jobrisk.features.vocabulary import DAY, HOUR
from jobrisk.models.target import Predictions

RAISE_TIME_FROM = 0.45
RAISE_MEMORY_FROM = 0.3
RAISE_BY = (2, 4)
"""The least and the most that a request is multiplied by, where the partition allows it."""
WORTH_A_RAISE = 1.1
FEWEST_SUCCESSES = 8
"""A cut needs so many of the user's own like jobs."""
MARGIN, SPARE_S, SPARE_MB = 1.5, 300, 512
LIKELY_TO_FAIL = 0.5
_USUAL_LIMITS_S = 60 * np.array(
    [10, 15, 20, 30, 45, 60, 90, *(60 * hours for hours in (2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 30, 36, 48))]
)
_USUAL_SIZES_MB = 1_024 * np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32])


@dataclass(frozen=True)
class Allowed:
    """For each job, the most that its partition gives. It is infinite where nothing limits it, and NaN if unknown."""

    time_limit_s: Floats
    node_mem_mb: Floats
    told: Bools
    """Whether the time limit is Slurm's own word, and not just the longest that a job has had."""

    @classmethod
    def by_history(cls, frame: FeatureFrame) -> Allowed:
        def largest(name: str) -> Floats:
            own, site = (frame.amount(f"{group}.largest_{name}") for group in ("partition", "site"))
            return np.where(np.isnan(own), site, own)

        # Where no job had a limit on record, the longest run shows what is allowed.
        limit = largest("time_limit_s")
        return cls(
            _rounded_down(np.where(np.isnan(limit), largest("runtime"), limit)),
            largest("node_mem_mb"),
            np.zeros(len(frame), dtype=bool),
        )


def advised_limits(frames: Mapping[FeatureSet, FeatureFrame], predicted: Predictions, allowed: Allowed) -> Predictions:
    """`advised_time_limit_s` and `advised_mem_mb`, which are NaN where there is no advice."""
    frame = frames[HISTORY]
    time, memory = np.full((2, len(frame)), np.nan)
    raised_time = _raised_time(frame, predicted, allowed) if "runtime_bound_s" in predicted else time
    raised_memory = _raised_memory(frame, predicted, allowed)
    # A job that will probably fail has a greater need than to start sooner.
    sound = np.isnan(raised_time) & np.isnan(raised_memory) & (predicted["p_fail"] < LIKELY_TO_FAIL)
    if "runtime_bound_s" in predicted:
        time = np.where(sound, _lowered_time(frame, predicted), raised_time)
    if MEMORY in frames:
        memory = np.where(sound, _lowered_memory(frame, frames[MEMORY], predicted), np.nan)
    return {"advised_time_limit_s": time, "advised_mem_mb": np.fmax(memory, raised_memory)}


def needs_more_time(predicted: Predictions) -> Bools:
    return np.asarray((predicted["p_timeout"] >= RAISE_TIME_FROM) & ~predicted["checkpointing"])


def _raised_time(frame: FeatureFrame, predicted: Predictions, allowed: Allowed) -> Floats:
    """If its own partition gives no more, a limit that the user has had in another will do."""
    limit, (least, most) = frame.jobs.size("time_limit_s"), RAISE_BY
    elsewhere = _rounded_down(frame.amount("user.largest_time_limit_s"))
    longest = np.where(allowed.time_limit_s >= WORTH_A_RAISE * limit, allowed.time_limit_s, elsewhere)
    wanted = _rounded_up(np.fmax(predicted["runtime_bound_s"] / WORTH_A_RAISE, least * limit), _USUAL_LIMITS_S, DAY)
    ceiling: Floats = np.minimum(most * limit, longest)
    raised = np.minimum(wanted, ceiling)
    return np.where(needs_more_time(predicted) & (raised >= WORTH_A_RAISE * limit), raised, np.nan)


def _lowered_time(frame: FeatureFrame, predicted: Predictions) -> Floats:
    limit = frame.jobs.size("time_limit_s")
    seen = np.fmax(frame.amount("application.longest_100_runtime"), frame.amount("request.longest_12_runtime"))
    lowered = lower_time(np.fmax(predicted["runtime_bound_s"], seen), limit)
    proven = frame.amount("application.successes") >= FEWEST_SUCCESSES
    return np.where(proven & (lowered <= limit / 2), lowered, np.nan)


def _raised_memory(frame: FeatureFrame, predicted: Predictions, allowed: Allowed) -> Floats:
    """To what was enough for a like job, or else to twice what was too little. Sizes are rounded for each node."""
    nodes, (least, most) = np.fmax(frame.jobs.size("nodes"), 1), RAISE_BY
    asked, too_little = frame.jobs.size("mem_mb") / nodes, frame.amount("application.largest_too_little") / nodes
    bound = predicted.get("mem_bound_mb", np.nan) / nodes
    # Where few jobs run out of memory, the model has hardly learnt of it, but the user's own jobs still tell.
    risk = np.maximum(predicted["p_out_of_memory"], frame.column("application.smoothed_out_of_memory_rate"))
    short = (risk >= RAISE_MEMORY_FROM) & ((asked <= too_little + 1) | (asked < bound))
    enough = np.round(asked / np.exp(frame.column("application.mem_mb_vs_success")))
    tried: Floats = np.fmax(too_little, asked)
    needed: Floats = np.fmax(least * tried, bound)
    doubled = np.minimum(needed, most * asked)
    wanted = np.where(enough >= WORTH_A_RAISE * tried, enough - 1, doubled)
    wanted = _rounded_up(wanted, _USUAL_SIZES_MB, 16_384)
    # A history in which nobody has asked for more does not show that the nodes have no more.
    raised = np.where(allowed.node_mem_mb >= WORTH_A_RAISE * asked, np.minimum(wanted, allowed.node_mem_mb), wanted)
    return np.asarray(np.where(short, raised * nodes, np.nan))


def _lowered_memory(frame: FeatureFrame, peaks: FeatureFrame, predicted: Predictions) -> Floats:
    """Only on one node: of a job on several, the peak does not show how much the fullest needed."""
    asked, seen = frame.jobs.size("mem_mb"), peaks.amount("application.largest_100_peak")
    lowered = lower_memory(np.fmax(predicted["mem_bound_mb"], seen), asked)
    proven = (peaks.amount("application.measured") >= FEWEST_SUCCESSES) & (
        frame.column("application.largest_too_little") == 0
    )
    return np.where(proven & ~(frame.jobs.size("nodes") > 1) & (lowered <= asked / 2), lowered, np.nan)


def lower_time(longest: Floats, limit: Floats) -> Floats:
    """What to ask for in place of a limit, for jobs that take so long at most."""
    return _rounded_up(_part_way(MARGIN * longest + SPARE_S, limit), _USUAL_LIMITS_S, DAY)


def lower_memory(peak: Floats, asked: Floats) -> Floats:
    return _rounded_up(_part_way(MARGIN * peak + SPARE_MB, asked), _USUAL_SIZES_MB, 16_384)


def _part_way(need: Floats, asked: Floats) -> Floats:
    """Half way on a log scale from the need to half of the request. Most of the gain is had, at half the risk."""
    between: Floats = np.sqrt(need * asked / 2)
    return np.asarray(np.fmax(need, between))


def _rounded_down(seconds: Floats) -> Floats:
    """The features keep seven digits, so a long limit may be a few seconds short."""
    step = np.where(seconds > 6 * HOUR, HOUR, 60)
    return np.asarray(seconds * 1.00001 // step * step)


def _rounded_up(amounts: Floats, usual: Ints, step: int) -> Floats:
    place = np.minimum(np.searchsorted(usual, amounts), len(usual) - 1)
    return np.where(amounts <= usual[-1], usual[place], np.ceil(amounts / step) * step)
