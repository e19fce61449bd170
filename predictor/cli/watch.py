"""`jobrisk watch`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path

import click

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.cli import options
from jobrisk.predictor.output.wording import counted, for_terminal
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.predictor.alerts import ledger
lazy from jobrisk.predictor.alerts.alert import Alert, AlertRules
lazy from jobrisk.predictor.alerts.ledger import Ledger
lazy from jobrisk.predictor.alerts.mail import Mailer, NotSentError
lazy from jobrisk.predictor.api import Predictor
lazy from jobrisk.predictor.readers.logs import read_jobs
lazy from jobrisk.predictor.slurm.commands import squeue
lazy from jobrisk.predictor.slurm.records import listed
lazy from jobrisk.predictor.store.folder import Store

_log = logging.getLogger(__name__)


@click.command()
@click.argument("file", required=False)
@options.model
@click.option("--slurm", is_flag=True, help="Look at Slurm's running jobs, in place of those that FILE lists.")
@click.option(
    "--threshold",
    metavar="P",
    type=click.FloatRange(0, 1),
    help="The least risk that alerts.  [default: 0.8, or train's --precision]",
)
@click.option(
    "--min-core-hours", metavar="N", type=click.FloatRange(0), default=0, help="The least that must be at risk."
)
@click.option("--exclude-user", metavar="A,B", multiple=True, help="Raise no alert for these users.")
@click.option("--exclude-partition", metavar="A,B", multiple=True, help="Raise no alert in these partitions.")
@click.option("--mail", is_flag=True, help="Also mail each alert to the job's owner.")
@click.option(
    "--mails-a-day", metavar="N", type=click.IntRange(1), default=3, help="The most for one user in 24 hours."
)
@click.option("--mail-domain", metavar="DOMAIN", help="Send to USER@DOMAIN.  [default: to the bare user name]")
@click.option("--mail-from", metavar="ADDRESS", help="The sender, to whom users will reply.  [default: sendmail's]")
@click.option("--sendmail", metavar="PROGRAM", default="sendmail", help="What takes the mail.")
@click.option("--now", metavar="TIME", help="The time of the look.  [default: the clock]")
@options.reading
@click.option("--format", "output_format", type=click.Choice(["table", "json"]), default="table")
def watch(
    file: str | None,
    model: Path,
    slurm: bool,
    threshold: float | None,
    min_core_hours: float,
    exclude_user: tuple[str, ...],
    exclude_partition: tuple[str, ...],
    mail: bool,
    mails_a_day: int,
    mail_domain: str | None,
    mail_from: str | None,
    sendmail: str,
    now: str | None,
    reading: Reading,
    output_format: str,
) -> None:
    """Print new alerts on running jobs that are likely to fail. It is meant for cron, and never changes a job."""
    if (file is not None) == slurm:
        raise click.UsageError("give either --slurm, or FILE with a listing of the jobs that are running")
    # From cron, any output is a mail to the administrator.
    logging.getLogger("jobrisk").setLevel(logging.WARNING)
    predictor, mailer = Predictor(model), Mailer.of(sendmail, mail_domain, mail_from) if mail else None
    Store(model).require_owner()
    reading["timezone"] = timezone = reading["timezone"] or predictor.manifest.timezone
    given = listed(squeue()) if file is None else read_jobs(file, history=False, **reading)
    moment = predictor.moment(now, timezone)
    scores = predictor.score(given, now=str(moment), only=[True] * len(given), running=True, timezone=timezone)
    excluded = (" ".join(options.names_in(names)).split() for names in (exclude_user, exclude_partition))
    threshold = predictor.manifest.settings.precision if threshold is None else threshold
    alerts, unsent = AlertRules(threshold, min_core_hours, *excluded).alerts(given, scores), 0
    with ledger.opened(model) as told:
        for alert in alerts:
            try:
                mailed = mailer is not None and _mailed(alert, mailer, told, moment, mails_a_day)
            except JobriskError as error:
                _log.warning(str(error))
                mailed, unsent = False, unsent + 1
            if told.first_sighting(alert) or mailed:
                _show(alert, mailed, output_format)
    if unsent:
        raise JobriskError(f"{counted(unsent, 'mail')} could not be sent")


def _mailed(alert: Alert, mailer: Mailer, told: Ledger, now: int, most_a_day: int) -> bool:
    if not told.claim_mail(alert, now, most_a_day):
        return False
    if not (address := mailer.address(alert.user)):
        raise JobriskError(f"job {alert.job_id}: its user's name, {alert.user!r}, makes no mail address")
    try:
        mailer.send(alert, address)
    except NotSentError:
        told.release_mail(alert)
        raise
    return True


def _show(alert: Alert, mailed: bool, output_format: str) -> None:
    if output_format == "json":
        click.echo(json.dumps(asdict(alert) | {"mailed": mailed}))
    else:
        heading = f"{for_terminal(alert.user)}'s {alert.headline}{(' (mailed)' if mailed else '')}"
        click.echo("\n  ".join([heading, *alert.lines()]))
