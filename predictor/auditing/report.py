"""An audit as a document."""

from collections.abc import Iterator

import pandas as pd

from jobrisk.predictor.auditing.findings import Finding
from jobrisk.predictor.auditing.summary import Audit
from jobrisk.predictor.output.document import Block, Card, Document, Sections, Table
from jobrisk.predictor.output.periods import period_chart, period_table
from jobrisk.predictor.output.wording import counted, portion

_WITHOUT = {
    "start": "no core-hours can be counted",
    "cpus": "each job counts as one core",
    "gpus": "no GPU-hours can be counted",
    "name": "a user's jobs with one request count as one application, and a changed request looks like a new one",
}
_MOST_MOVERS, _LEAST_MOVE = 3, 0.05


def audit_document(audit: Audit) -> Document:
    totals = audit.totals
    lead = f"{portion(totals['failed'] / totals['jobs']).capitalize()} of jobs failed"
    if totals["core_hours"] >= 1:
        share = portion(totals["lost_core_hours"] / totals["core_hours"])
        lead += (
            f", and lost {share} of the core-hours ({totals['lost_core_hours']:,.0f} of {totals['core_hours']:,.0f})"
        )
    gpus = totals["gpu_hours"] and portion(totals["failed_gpu_hours"] / totals["gpu_hours"])
    lead += f". Failed jobs used {gpus} of the GPU-hours." if gpus else "."
    facts = [f"{counted(totals['jobs'], 'job')} finished {_period(audit.span)}. Times are UTC."]
    if totals["deliberate"]:
        facts.append(
            f"{totals['deliberate']:,} of the failures look like checkpointing jobs that were run to their limit on "
            f"purpose. Their {totals['deliberate_core_hours']:,.0f} core-hours are not counted as lost."
        )
    if len(gaps := audit.tables["gaps"]):
        facts.append(
            f"The log has {counted(len(gaps), 'gap')}, where {gaps['hours'].sum():,.0f} hours show next to no jobs."
        )
    summary: Sections = {"Since the period before": list(_changes(audit))} if audit.previous else {}
    overlap = "One job can be part of several findings, so their costs do not add up."
    cards: list[Block] = [*map(_card, audit.findings)]
    summary["What is most worth acting on"] = [*cards, overlap] if len(cards) > 1 else cards or ["Nothing stands out."]
    of_site = f" of {audit.site}" if audit.site else ""
    title = ", ".join(filter(None, [f"jobrisk: failure audit{of_site}", audit.about]))
    facts += [audit.missing["since_previous"]] if "since_previous" in audit.missing else []
    return Document(title, lead, facts, summary, _Details(audit).sections())


def _period(span: tuple[str, str]) -> str:
    first, last = (moment[:16].replace("T", " ").removesuffix(" 00:00") for moment in span)
    return f"from {first} until {last}"


def _card(finding: Finding) -> Card:
    cost = finding.other_cost or (f"up to {finding.core_hours:,.0f} core-hours" if finding.core_hours >= 1 else "")
    return Card(finding.title, cost, finding.evidence, finding.action, finding.who, finding.table)


def _changes(audit: Audit) -> Iterator[str]:
    assert audit.previous
    now, before, period = audit.totals, audit.previous["totals"], _period(audit.previous["span"])
    if hours := audit.previous["gap_hours"]:
        yield f"The period before has {hours:,.0f} hours with next to no jobs, so its totals may be too low."
    if not before["jobs"]:
        yield f"No such job finished {period}."
        return
    rates = [portion(each["failed"] / each["jobs"]) for each in (before, now)]
    said = f"{period.capitalize()}, {rates[0]} of {counted(before['jobs'], 'job')} failed, against {rates[1]} now."
    was, lost = before["lost_core_hours"], now["lost_core_hours"]
    if was + lost < 1:
        yield said
        return
    yield f"{said} Lost core-hours {'rose' if lost > was else 'fell'} from {was:,.0f} to {lost:,.0f}."
    table = audit.tables["since_previous"]
    change = table.set_index("user")["change_core_hours"]
    for words, moves in (("Lost more", change), ("Lost less", change[::-1] * -1)):
        if len(table) > 1 and len(moves := moves[moves >= _LEAST_MOVE * max(was, lost)][:_MOST_MOVERS]):
            yield f"{words}: {'; '.join(f'{user}, by {hours:,.0f} core-hours' for user, hours in moves.items())}."


class _Details:
    def __init__(self, audit: Audit) -> None:
        self._audit, totals = audit, audit.totals
        # Two totals for one thing confuse, so what was lost stands in for what failed.
        self._hidden = ["failed_core_hours", "core_hour_share", "timeouts"]
        self._hidden += [] if totals["gpu_hours"] else ["failed_gpu_hours"]
        self._hidden += [] if totals["deliberate"] else ["deliberate_core_hours"]
        self._hidden += [] if totals["core_hours"] else ["lost_core_hours", "lost_share"]

    def _table(self, name: str, caption: str) -> Block:
        if name in self._audit.missing:
            return f"{caption}: {self._audit.missing[name]}"
        if (frame := self._audit.tables[name]).empty:
            return f"{caption}: none found."
        if name in ("incidents", "stalls", "gaps"):
            frame = frame.sort_values(frame.filter(like="hours").columns[-1], ascending=False, kind="stable")
        if name == "by_kind":
            frame = frame.assign(kind=frame["kind"].str.replace("_", " "))
        return Table(self._shown(frame), caption, name)

    def _shown(self, frame: pd.DataFrame) -> pd.DataFrame:
        frame = frame.drop(columns=self._hidden, errors="ignore")
        last = frame.filter(regex="^(failed_gpu|deliberate)").columns
        return frame[[*frame.columns.drop(last), *last]]

    def sections(self) -> Sections:
        audit, table = self._audit, self._table
        sections: Sections = {f"Before and after {audit.compare_at[:10]}": self._change()} if audit.compare_at else {}
        if audit.previous:
            sections["What changed for each user"] = [table("since_previous", "Unintended failures in both periods")]
        return sections | {
            "How jobs fail": [table("by_kind", "By kind"), table("by_exit_code", "Errors by exit code")],
            "Over time": self._over_time(),
            "Whose jobs fail, and where": [
                table(f"by_{name}", f"By {name}") for name in ("user", "application", "account", "partition")
            ],
            "Requests that are too large": [
                "Each row is one application's jobs with the same request, of which at least eight completed and none "
                "ran out. What would do leaves a wide margin. What is spare lies between that and the request.",
                table("too_much_memory", "Memory"),
                table("too_much_time", "Time"),
            ],
            "Resubmissions": [
                "Each failed job is followed through its application's next submissions, up to three days apart. The "
                "log cannot see an edited script or input, so some possibly transient failures were mended by their "
                "users. A similar job has another name or directory: it may be a retry, or only the next of a series.",
                table("resubmissions", "What became of the failures"),
                table("loops", "Three or more failures in a row"),
            ],
            "Suspect nodes": self._nodes(),
            "Incidents": [
                "An incident is a span in which at least five unrelated users failed, far more than usual. Timeouts "
                "are left out.",
                table("incidents", "Incidents, costliest first"),
            ],
            "Stalls and gaps": [
                "In a stall, nothing started for an hour or more, with three users waiting and the machine at under "
                "half of its usual load. Maintenance looks the same, and so does making room for a very large job.",
                table("stalls", "Stalls, costliest first"),
                "In a gap, next to nothing was submitted for 20 hours or more. Records are missing there, or the "
                "machine was shut, or it was a holiday. No stall is counted in a gap, nor just after it.",
                table("gaps", "Gaps in the log, longest first"),
            ],
            "What was counted": [
                f"Labels: {audit.policy}",
                f"{counted(audit.totals['other_jobs'], 'more job')} counted as neither, being cancelled or unfinished.",
                *(f"The log has no {name} field, so {_WITHOUT[name]}." for name in audit.absent_fields),
            ],
        }

    def _change(self) -> list[Block]:
        if "change" in self._audit.missing:
            return [self._audit.missing["change"]]
        change, timed = self._audit.tables["change"], "start" not in self._audit.absent_fields
        waits = ["partition", *change.filter(like="wait").columns]
        return [
            "Adjusted figures compare each application, or else each user, with itself, so a changed mix of work does "
            "not pass for an effect. Anything else that changed then is still in them. ± is a 95% margin.",
            Table(change.drop(columns=waits[1:]), "Success"),
            Table(change[waits], "Median wait") if timed else "Waits: The log has no start field.",
        ]

    def _nodes(self) -> list[Block]:
        if "nodes" in self._audit.missing:
            return [self._audit.missing["nodes"]]
        return [
            "A visit is one user's jobs on one node in one day, so an array counts once. The expected rate is that of "
            "the same users and applications on other nodes. The chance allows for every node and span tested.",
            self._table("suspect_nodes", "Suspect nodes"),
            *([f"To avoid them: --exclude={self._audit.exclude}"] if self._audit.exclude else []),
            self._table("nodes", "Every node, suspect or not"),
        ]

    def _over_time(self) -> list[Block]:
        periods, lines = self._audit.tables["over_time"], {"jobs that failed": "failed_share"}
        lines |= {"core-hours lost": "lost_share"} if self._audit.totals["core_hours"] else {}
        return [
            *period_chart(periods, "Failures in each whole period", "share", lines),
            period_table(self._shown(periods), "By when the jobs ended"),
        ]
