"""`jobrisk watch`."""

import logging
from pathlib import Path
lazy import json
lazy from dataclasses import asdict

import click

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.cli import options
from jobrisk.predictor.output.terminal import say
from jobrisk.predictor.output.wording import counted
from jobrisk.predictor.readers.options import Reading
lazy from jobrisk.predictor.alerts import ledger
lazy from jobrisk.predictor.alerts.alert import Alert, AlertRules, sightings
lazy from jobrisk.predictor.alerts.ledger import Ledger
lazy from jobrisk.predictor.alerts.mail import Mailer, NotSentError, UnconfirmedError
lazy from jobrisk.predictor.api import Predictor
lazy from jobrisk.predictor.readers.logs import read_jobs
lazy from jobrisk.predictor.scoring.requests import why_not_scored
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
    alerts = AlertRules(threshold, min_core_hours, *excluded).alerts(given, scores)
    with ledger.opened(model, moment) as told:
        _tell_of_mails_in_doubt(told)
        told.recognise(sightings(given, moment), alerts)
        post = _Post(mailer, told, mails_a_day) if mailer else None
        for alert in alerts:
            mailed = post is not None and post.mailed(alert)
            if mailed or not told.is_printed(alert):
                _show(alert, mailed, output_format)
                told.note_printed(alert)
    # Silence means that all is well, so a job that could not be looked at is never passed over in it.
    problems = [*why_not_scored(given, moment), *(post.problems() if post else ())]
    if problems:
        raise JobriskError(" ".join(problems))


def _tell_of_mails_in_doubt(told: Ledger) -> None:
    for (user, _, submission), again in told.mails_in_doubt():
        outcome = "It is sent again if the job still calls for it." if again else "It is not sent again."
        _log.warning(f"An earlier run did not learn whether its mail to {user} about job {submission} went. {outcome}")


class _Post:
    """One run's mails. Each is on record before it is sent, so whatever stops the run, the next one knows of it."""

    def __init__(self, mailer: Mailer, told: Ledger, most_a_day: int) -> None:
        self._mailer, self._told, self._most_a_day = mailer, told, most_a_day
        self._unsent, self._is_stuck = 0, False

    def mailed(self, alert: Alert) -> bool:
        if not self._told.may_mail(alert, self._most_a_day):
            return False
        if not (address := self._mailer.address(alert.user)):
            _log.warning(f"job {alert.submission}: its user's name, {alert.user!r}, makes no mail address")
            self._told.note_done(alert)
        elif not self._is_stuck and self._sent(alert, address):
            return True
        self._unsent += 1
        return False

    def _sent(self, alert: Alert, address: str) -> bool:
        self._told.note_sending(alert)
        try:
            self._mailer.send(alert, address)
        except NotSentError as error:
            _log.warning(str(error))
            self._told.note_refused(alert)
            return False
        except UnconfirmedError as error:
            _log.warning(str(error))
            # A sendmail that hangs would take its time for every other mail too, so those wait for the next run.
            self._is_stuck = True
            return False
        self._told.note_done(alert)
        return True

    def problems(self) -> list[str]:
        return [f"{counted(self._unsent, 'mail')} could not be sent."] if self._unsent else []


def _show(alert: Alert, mailed: bool, output_format: str) -> None:
    if output_format == "json":
        say(json.dumps(asdict(alert) | {"mailed": mailed}))
    else:
        heading = f"{alert.user}'s {alert.headline}"
        say(f"{heading} (mailed)" if mailed else heading, *(f"  {line}" for line in alert.lines()))
