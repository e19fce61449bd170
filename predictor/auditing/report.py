"""An audit as a document."""

import numpy as np

from jobrisk.predictor.auditing.summary import Audit
from jobrisk.predictor.output.document import Block, Card, Chart, Document, Table
from jobrisk.predictor.output.wording import counted, percent

_MOST_ROWS = 15
_WITHOUT = {
    "start": "no core-hours can be counted",
    "cpus": "each job counts as one core",
    "gpus": "no GPU-hours can be counted",
    "name": "a user's jobs with one request count as one application, and a changed request looks like a new one",
}


def audit_document(audit: Audit) -> Document:
    totals, timed = audit.totals, "start" not in audit.absent_fields
    lead = f"{percent(totals['failed'] / totals['jobs'])} of jobs failed"
    if totals["core_hours"]:
        share = percent(totals["failed_core_hours"] / totals["core_hours"])
        lead += (
            f", and used {share} of the core-hours ({totals['failed_core_hours']:,.0f} of {totals['core_hours']:,.0f})"
        )
    if totals["gpu_hours"]:
        lead += f" and {percent(totals['failed_gpu_hours'] / totals['gpu_hours'])} of the GPU-hours"
    facts = [
        f"{counted(totals['jobs'], 'finished job')} from {audit.span[0][:10]} to {audit.span[1][:10]}. Times are UTC. "
        f"{totals['other_jobs']:,} more were cancelled, unfinished or otherwise neither.",
        f"Labels: {audit.policy}",
        *[
            f"{totals['deliberate']:,} of the failures, with {totals['deliberate_core_hours']:,.0f} core-hours, are "
            "timeouts of applications that were run to their limit again and again. They were probably checkpointing, "
            "so no finding counts them."
        ]
        * bool(totals["deliberate"]),
        *(f"The log has no {name} field, so {_WITHOUT[name]}." for name in audit.absent_fields),
    ]
    cards: list[Block] = [
        Card(each.title, f"{each.core_hours:,.0f} core-hours" * timed, each.evidence, each.action)
        for each in audit.findings
    ]
    overlap = "One job can be part of several findings, so their costs do not add up."
    sections: dict[str, list[Block]] = {
        "What is most worth acting on": [*cards, overlap] if cards else ["Nothing stands out."]
    }
    return Document("jobrisk: failure audit", f"{lead[0].upper()}{lead[1:]}.", facts, sections | _details(audit))


def _details(audit: Audit) -> dict[str, list[Block]]:
    hidden = ["failed_gpu_hours"] * (not audit.totals["gpu_hours"])
    hidden += ["deliberate_core_hours"] * (not audit.totals["deliberate"])
    hidden += ["failed_core_hours", "core_hour_share"] * (not audit.totals["core_hours"])

    def table(name: str, caption: str = "", costliest_by: str = "") -> list[Block]:
        if name in audit.missing:
            return [f"{caption}{': ' * bool(caption)}{audit.missing[name]}"]
        if (frame := audit.tables[name]).empty:
            return [f"{caption}: none found." if caption else "None found."]
        if costliest_by and len(frame) > _MOST_ROWS:
            caption = f"The costliest {_MOST_ROWS} of {len(frame):,}"
            frame = frame.nlargest(_MOST_ROWS, costliest_by).sort_index()
        return [Table(frame.drop(columns=hidden, errors="ignore"), caption)]

    sections: dict[str, list[Block]] = {}
    if "change" in audit.missing:
        sections[f"Before and after {audit.compare_at}"] = table("change")
    elif audit.compare_at:
        change = audit.tables["change"]
        waits = ["partition", *change.filter(like="wait").columns]
        sections[f"Before and after {audit.compare_at}"] = [
            "Adjusted figures compare each application, or else each user, with itself, so a changed mix of work does "
            "not pass for an effect. Anything else that changed then is still in them. ± is a 95% margin.",
            Table(change.drop(columns=waits[1:]), "Success"),
            Table(change[waits], "Median wait")
            if "start" not in audit.absent_fields
            else "Waits: The log has no start field.",
        ]
    return sections | {
        "How jobs fail": [
            *table("by_kind", "By kind"),
            *table("by_exit_code", "Errors by exit code"),
            _over_time(audit),
        ],
        "Where they fail": [
            block
            for name in ("partition", "user", "application")
            for block in table(f"by_{name}", f"By {name}, costliest first")
        ],
        "Resubmissions": [
            "Each failed job is followed through its application's next submissions, up to three days apart. The log "
            "cannot see an edited script or input, so some possibly transient failures were mended by their users.",
            "A similar job has another name or directory: it may be a retry, or only the next of a series.",
            *table("resubmissions"),
            *table("loops", "The costliest repeat-failure loops"),
        ],
        "Suspect nodes": table("nodes")
        if "nodes" in audit.missing
        else [
            "A visit is one user's jobs on one node in one day, so an array counts once. The expected rate is "
            "that of the same users and applications on other nodes. "
            "The chance allows for every node and span that was tested.",
            *table("suspect_nodes", costliest_by="failed"),
            *[f"To avoid them: --exclude={audit.exclude}"] * bool(audit.exclude),
            *table("nodes", "The nodes with the most failures, suspect or not"),
        ],
        "Incidents": [
            "Spans in which at least five unrelated users failed, far more than usual. Timeouts are left out.",
            *table("incidents", costliest_by="failed_core_hours"),
        ],
        "Stalls": [
            "Spans of an hour or more in which nothing started, with three users waiting and the machine "
            "at under half of its usual peak load. They are lost time, not failures. Maintenance looks the same.",
            *table("stalls", costliest_by="idle_core_hours"),
        ],
    }


def _over_time(audit: Audit) -> Chart:
    periods = audit.tables["over_time"]
    dates = list(np.array(periods["from"].tolist(), dtype="datetime64[D]"))
    shares = {"of jobs": "failed_share"} | ({"of core-hours": "core_hour_share"} if audit.totals["core_hours"] else {})
    return Chart(
        "Over time",
        "date ended",
        "share that failed",
        {name: (dates, periods[column].tolist()) for name, column in shares.items()},
        "y",
    )
