"""`jobrisk demo`."""

import logging
from contextlib import chdir, nullcontext, suppress
from pathlib import Path
lazy import tempfile
lazy from dataclasses import replace

import click
lazy import pandas as pd

from jobrisk.predictor.cli.check import check
from jobrisk.predictor.cli.score import score
from jobrisk.predictor.cli.status import status
from jobrisk.predictor.cli.train import train
from jobrisk.predictor.cli.watch import watch
from jobrisk.predictor.cli.why import why
from jobrisk.predictor.output.terminal import progress, say
lazy from jobrisk.features.schema import AT_SUBMISSION, as_of, iso, seconds
lazy from jobrisk.predictor.api import Predictor
lazy from jobrisk.predictor.auditing.report import audit_document
lazy from jobrisk.predictor.auditing.summary import audit
lazy from jobrisk.predictor.evaluation.report import evaluation_document
lazy from jobrisk.predictor.evaluation.result import evaluate
lazy from jobrisk.predictor.output.document import Document, Sections, show_document
lazy from jobrisk.predictor.output.html import write_html
lazy from jobrisk.predictor.output.tables import write_table
lazy from jobrisk.predictor.synthetic.faults import BAD_NODE, with_doomed_run, with_site_faults
lazy from jobrisk.predictor.synthetic.site import synthetic_site

_QUEUE_SHOWN, _FINDINGS_SHOWN = 4, 2
_TRAINED_ON = 0.8
"""The share of the history that `train` gets. `update` brings the rest, so that `status` has something to judge."""
_SCRIPT = """#!/bin/bash
#SBATCH --job-name=relax_7
#SBATCH --ntasks=4
module load solver
#SBATCH --time=12:00:00
srun solver input.dat
"""


@click.command()
@click.option("--jobs", type=click.IntRange(min=100), default=8_000, help="The size of the synthetic site.")
@click.option("--seed", type=click.IntRange(min=0), default=0)
@click.option("--keep", metavar="DIR", type=Path, help="Leave the logs, the script and the store in this new folder.")
def demo(jobs: int, seed: int, keep: Path | None) -> None:
    """Take a short tour of the commands, on a made-up cluster."""
    if keep:
        try:
            keep.mkdir(parents=True)
        except OSError as error:
            raise click.ClickException(f"{keep}: cannot be made: {error.strerror}") from error
    logging.getLogger("jobrisk").setLevel(logging.WARNING)
    say(f"This site is synthetic: {jobs:,} made-up jobs. Its figures say nothing about a real cluster.")
    history, now = _history(jobs, seed)
    with nullcontext(keep) if keep else tempfile.TemporaryDirectory() as folder, chdir(folder):
        _tour(history, now)
    reports = keep or Path(tempfile.mkdtemp(prefix="jobrisk-demo-"))
    _report(audit_document(audit(history)), "audit", reports / "audit.html")
    with progress("Evaluating") as track:
        evaluation = evaluate(history, track=track)
    _report(evaluation_document(evaluation), "evaluate", reports / "evaluation.html")
    say("", f"The two reports have the rest: {reports / 'audit.html'} and {reports / 'evaluation.html'}")
    say("All of the above is synthetic. For figures that mean something, evaluate your own log.")


def _history(jobs: int, seed: int) -> tuple[pd.DataFrame, int]:
    """The log as of the moment, late in it, when the most users have a job waiting."""
    site = with_site_faults(synthetic_site(jobs, seed=seed), seed=seed)
    submit, start = seconds(site["submit"]), seconds(site["start"])
    moments = submit[int(0.9 * jobs) :: max(1, jobs // 2_000)]
    now = int(max(moments, key=lambda moment: site["user"][(submit <= moment) & (start >= moment)].nunique()))
    return as_of(with_doomed_run(site, now), now), now


def _tour(history: pd.DataFrame, now: int) -> None:
    """It works in the current folder."""
    Path("job.sh").write_text(_SCRIPT)
    _run(check, "job.sh --portable")

    write_table(as_of(history, int(seconds(history["submit"])[int(_TRAINED_ON * len(history))])), Path("earlier.csv"))
    write_table(history, Path("history.csv"))
    _run(train, "earlier.csv --model model --timezone UTC")
    with progress("Updating") as track:
        Predictor("model").update("history.csv", track=track)
    say("", "Some weeks pass, in which `jobrisk update` adds the new jobs and refits.")
    store = f"--model model --now {iso(now)}"
    _run(status, store)

    waiting = history[history["state"] == "PENDING"].drop_duplicates(["user", "name"])[list(AT_SUBMISSION)]
    riskiest_first = waiting.loc[Predictor("model").score(waiting, now=str(now))["p_fail"].nlargest(_QUEUE_SHOWN).index]
    write_table(riskiest_first, Path("pending.csv"))
    write_table(riskiest_first[:1], Path("job.csv"))
    _run(score, f"pending.csv {store}")
    _run(score, f"job.csv {store}")

    write_table(history[history["state"] == "RUNNING"], Path("running.csv"))
    _run(watch, f"running.csv {store}")

    failed = history[history["state"] == "FAILED"]
    failed = on_bad_node if len(on_bad_node := failed[failed["node_list"] == BAD_NODE]) else failed
    for job_id in failed["job_id"][len(failed) // 2 :][:1]:
        _run(why, f"{job_id} --model model")


def _run(command: click.Command, arguments: str) -> None:
    say("", f"$ jobrisk {command.name} {arguments}", bold=True)
    # `check` exits with 3, since it finds the mistake.
    with suppress(SystemExit), command.make_context(command.name, arguments.split()) as context:
        command.invoke(context)


def _report(document: Document, command: str, path: Path) -> None:
    """The page gets all of it, and the screen its beginning."""
    write_html(document, path)
    say("", f"$ jobrisk {command} history.csv --report {path.name}", bold=True)
    title, blocks = next(iter(document.summary.items()))
    first: Sections = {title: blocks[:_FINDINGS_SHOWN]}
    show_document(replace(document, facts=[], summary=first, details={}))
