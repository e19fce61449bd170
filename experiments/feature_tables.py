"""Writes docs/features.md from the feature registry.

python experiments/feature_tables.py
"""

from pathlib import Path

from jobrisk.features import running
from jobrisk.features.query import Feature
from jobrisk.features.registry import GROUP_TOPICS, HISTORY, MEMORY, QUEUE
from jobrisk.features.timeline import LENGTHS_S

OPENING = """# Features

This page is written from the registry in `features/registry.py`. It lists every column that `job_features` gives, and
the further features of running jobs.

A feature is measured for each of some groups that the job belongs to, and its column is named `group.feature`.
A feature without a group is about the job itself. Counts, sizes and times are on a log scale, as log(1 + x).
An outcome is 1 for a failure, 0 for a success and 0.5 for neither. "Last" goes by the time a job ended, unless the
line says otherwise.

Each feature has its group's topic, unless its line names another. [Reasons](methods.md#reasons-and-advice) are chosen
by topic.
"""
RUNNING = f"""A running job has the features for failure and runtime as of the look, and these too. Its **survivors**
are the earlier jobs that ran at least as long as it has. They are looked for among the **long jobs**, which are those
that passed the same marks as it has: {", ".join(f"{length // 60}" for length in LENGTHS_S[1:])} minutes.

"""


def listed(features: list[Feature]) -> str:
    def groups(names: tuple[str, ...]) -> str:
        if len(names) > 2 and all(name.startswith("queue_") for name in names):
            return "every queue group"
        return ", ".join(f"`{name}`" for name in names)

    def described(each: Feature) -> str:
        topic = f" (topic: {each.topic})" if each.topic else ""
        return f"{each.description}{topic}{'' if each.learnt else ' (for advice only)'}"

    rows = (f"| `{each.name}` | {groups(each.groups)} | {described(each)} |" for each in features)
    return "\n".join(["| Feature | Groups | Meaning |", "|---|---|---|", *rows, ""])


def page() -> str:
    groups = (f"| `{group}` | {holds} | {topic} |" for group, (topic, holds) in GROUP_TOPICS.items())
    sections = {
        "Groups": "\n".join(["| Group | Holds | Topic |", "|---|---|---|", *groups, ""]),
        "For failure and runtime": listed(HISTORY.features),
        "For the wait": "Work is CPUs times the limit in minutes.\n\n" + listed(QUEUE.features),
        "For memory": listed(MEMORY.features),
        "For running jobs": RUNNING + listed(running.FEATURES),
    }
    return OPENING + "".join(f"\n## {title}\n\n{text}" for title, text in sections.items())


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "features.md").write_text(page())
