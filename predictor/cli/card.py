"""One job's score, in a few lines."""

from collections.abc import Mapping
from typing import Any

from jobrisk.predictor.safe_text import for_terminal
from jobrisk.predictor.wording import clock, counted, percent

_KINDS = {"p_error": "error", "p_timeout": "timeout", "p_out_of_memory": "out of memory", "p_node_fail": "node failure"}


def card(score: Mapping[str, Any], wait_level: float) -> str:
    """`score` is a row of scores, and may also have `name` and `user`. What is unknown is left out or None."""
    kinds = sorted((kind for kind in _KINDS if score[kind] >= 0.01), key=lambda kind: -score[kind])
    split = f" ({', '.join(f'{_KINDS[kind]} {percent(score[kind])}' for kind in kinds)})" if kinds else ""
    about = [
        score["job_id"],
        score.get("name"),
        score.get("user"),
        score["tasks"] > 1 and counted(score["tasks"], "task"),
    ]
    runtime, wait = "the log records no start times", [score.get("wait_note")]
    if score.get("runtime_s") is not None:
        runtime = f"about {clock(score['runtime_s'])}; {clock(score['runtime_bound_s'])} is enough 95 times in 100"
    if score["wait_bound_s"] or not wait[0]:
        wait.insert(0, f"at most {clock(score['wait_bound_s'])} more, {round(100 * wait_level)} times in 100")
    lines = {
        "Job": [", ".join(filter(None, about))],
        "Risk": [percent(score["p_fail"]) + split],
        "Why": score["reasons"],
        "Advice": score["advice"],
        "Runtime": [runtime],
        "Wait": ["; ".join(filter(None, wait))],
    }
    return "\n".join(
        f"{'' if at else f'{label}:':9}{for_terminal(text)}" for label in lines for at, text in enumerate(lines[label])
    )
