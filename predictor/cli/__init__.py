"""The `jobrisk` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import logging
from typing import Any

import click

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.threads import set_up_process
from jobrisk.predictor.cli.audit import audit
from jobrisk.predictor.cli.check import check, check_for_hook
from jobrisk.predictor.cli.convert import convert
from jobrisk.predictor.cli.demo import demo
from jobrisk.predictor.cli.evaluate import evaluate
from jobrisk.predictor.cli.score import score
from jobrisk.predictor.cli.serve import hooks, serve
from jobrisk.predictor.cli.status import status
from jobrisk.predictor.cli.train import train, update
from jobrisk.predictor.cli.watch import watch
from jobrisk.predictor.cli.why import why
from jobrisk.predictor.output.terminal import say
from jobrisk.predictor.output.wording import for_terminal


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), to_stderr=True)


class _Commands(click.Group):
    def add_command(self, command: click.Command, name: str | None = None) -> None:
        threads = click.Option(
            ["--threads"],
            type=click.IntRange(min=1),
            metavar="N",
            expose_value=False,
            callback=lambda context, option, count: set_up_process(count),
            help="The most threads that work at once.  [default: the CPUs that it may use, at most 4]",
        )
        command.params.append(threads)
        super().add_command(command, name)

    def invoke(self, context: click.Context) -> Any:
        logger, handler = logging.getLogger("jobrisk"), _Stderr()
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        # A service account has no home for its font cache, and from cron each complaint would be a mail.
        logging.getLogger("matplotlib").setLevel(logging.ERROR)
        try:
            return super().invoke(context)
        except JobriskError as error:
            failure = click.UsageError if isinstance(error, ArgumentError) else click.ClickException
            raise failure(for_terminal(str(error))) from error
        finally:
            logger.removeHandler(handler)


@click.group(
    "jobrisk",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="jobrisk")
def main() -> None:
    """Learn from a scheduler's log how likely each job is to fail."""


for _command in (
    *(audit, check, check_for_hook, convert, demo, evaluate, hooks),
    *(score, serve, status, train, update, watch, why),
):
    main.add_command(_command)
