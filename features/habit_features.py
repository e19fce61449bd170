"""Features from how earlier jobs ended that were submitted in the same circumstances as this one."""

import numpy as np

from jobrisk.features.circumstances import LEAD_UP_S
from jobrisk.features.outcome_features import Named, fail_rate
from jobrisk.features.questions import Questions
from jobrisk.features.streams import Past, Stream

_MOST_STEPS = 32


def habits(asked: Questions, group: str, past: Past) -> Named:
    timeline, setting = asked.timeline, asked.timeline.circumstances
    steps = {
        "last_outcome": 2 * setting.last_outcome + 1,
        "pace": setting.since_submit // 2,
        "pause": setting.since_end // 2,
        "backlog": np.ceil(setting.unfinished),
    }
    # So that what led up to a visible job lies a bounded way before the look-back.
    prompt = timeline.end - timeline.submit <= LEAD_UP_S
    ranks = timeline.ends.before(asked.user_floor), timeline.ends.before(asked.moments)
    for name, step in steps.items():
        codes = timeline.codes(group) * _MOST_STEPS + step.astype(np.int64)
        alike = Past(Stream(timeline.ends, np.where(prompt, codes, -1), timeline.marks), codes[asked.rows], *ranks)
        count = alike.count * (asked.submit >= asked.user_floor)
        yield f"same_{name}_ended", np.log1p(count)
        for newest in (3, 16, None):
            yield f"same_{name}_fail_rate_{newest or 'all'}", np.where(count > 0, fail_rate(alike, newest), np.nan)
