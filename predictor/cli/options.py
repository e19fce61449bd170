"""Options that several commands share."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy import tomllib
lazy from dataclasses import replace

import click

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers.options import DATE_ORDERS, INPUT_FORMATS
lazy from jobrisk.models.settings import Settings

type Command = Callable[..., None]
_DAYS = click.FloatRange(0, min_open=True)

logs = click.argument("logs", metavar="LOG...", nargs=-1, required=True, is_eager=True)
optional_logs = click.argument("logs", metavar="[LOG]...", nargs=-1, is_eager=True)
model = click.option("--model", metavar="DIR", required=True, type=Path, help="The model store.")
output_format = click.option("--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table")

_MODEL_OR_SOCKET = [
    click.option("--model", metavar="DIR", type=Path, help="The model store."),
    click.option("--socket", metavar="PATH", type=Path, help="Ask `jobrisk serve` instead of reading a store."),
]
_READING = [
    click.option(
        "--timezone",
        metavar="ZONE",
        help="The zone of times that name none.  [default: the store's, or this machine's]",
    ),
    click.option(
        "--input-format",
        type=click.Choice(INPUT_FORMATS),
        metavar="FORMAT",
        help=f"One of {', '.join(INPUT_FORMATS)}.  [default: by content]",
    ),
    click.option("--fields", metavar="A,B,...", help="The fields of an export without a header, as given to sacct -o."),
    click.option("--column", "columns", metavar="OURS=THEIRS", multiple=True, help="What a table calls a column."),
    click.option("--date-order", type=click.Choice(DATE_ORDERS), help="For dates such as 01/02/2026."),
]
_SETTINGS = [
    click.option("--method", type=click.Choice(["dynamic", "coarse", "fine"]), help="[default: dynamic]"),
    click.option("--window-days", type=_DAYS, metavar="DAYS", help="The usual prediction window.  [default: 1]"),
    click.option(
        "--max-window-days", type=_DAYS, metavar="DAYS", help="How long one may last when little is new.  [default: 30]"
    ),
    click.option(
        "--train-days",
        type=_DAYS,
        metavar="DAYS",
        multiple=True,
        help="A training window; repeat it.  [default: 30, 365]",
    ),
    click.option(
        "--clustering", type=click.Choice(["fuzzy", "keys", "off"]), help="Of names and paths.  [default: fuzzy]"
    ),
    click.option(
        "--wait-level",
        type=float,
        metavar="P",
        help="The share of jobs that start within their bound.  [default: 0.95]",
    ),
    click.option(
        "--precision", type=float, metavar="P", help="The share of warnings that should be right.  [default: 0.8]"
    ),
]
_LABELS = [
    click.option("--labels", type=Path, metavar="FILE", help="A TOML file with lists `failure`, `success`, `ignore`."),
    click.option("--failure", metavar="STATE", multiple=True, help="Count this state as a failure."),
    click.option("--success", metavar="STATE", multiple=True, help="Count this state as a success."),
    click.option("--ignore", metavar="STATE", multiple=True, help="Count this state as neither."),
]


def reading(command: Command) -> Command:
    """Adds the options for reading logs, and hands them to the command as one argument, `reading`."""

    @functools.wraps(command)
    def gathering(fields: str | None = None, columns: tuple[str, ...] = (), **options: Any) -> None:
        if not all("=" in column for column in columns):
            raise click.BadParameter("expected OURS=THEIRS, such as user=Owner", param_hint="--column")
        given = {name: options.pop(name, None) for name in ("timezone", "input_format", "date_order")}
        given |= {"fields": fields and fields.split(","), "columns": dict(column.split("=", 1) for column in columns)}
        command(reading=given, **options)

    return _with_options(gathering, _READING)


def model_or_socket(command: Command) -> Command:
    """The command gets just one of `model` and `socket`."""

    @functools.wraps(command)
    def checking(model: Path | None = None, socket: Path | None = None, **options: Any) -> None:
        if (model is None) == (socket is None):
            raise click.UsageError("give either --model DIR or --socket PATH")
        command(model=model, socket=socket, **options)

    return _with_options(checking, _MODEL_OR_SOCKET)


def settings(command: Command) -> Command:
    return _with_options(command, _SETTINGS + _LABELS)


def labels(command: Command) -> Command:
    return _with_options(command, _LABELS)


def report(command: Command) -> Command:
    anonymize = click.option("--anonymize", is_flag=True, help="Replace users, accounts, names and paths.")
    return output_file("--report", "Write a self-contained HTML report too.")(anonymize(command))


def output_file(name: str, description: str) -> Callable[[Command], Command]:
    """Its folder is checked before the work begins, not after."""

    def check(context: click.Context, option: click.Parameter, path: Path | None) -> Path | None:
        if path is None:
            return None
        try:
            # Unlike `is_dir`, this tells a folder that is missing from one that is closed to the caller.
            os.stat(f"{path.parent}/")  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError) as error:
            raise click.BadParameter(f"there is no folder {path.parent}") from error
        except OSError as error:
            raise click.BadParameter(f"{path.parent}: {error.strerror}") from error
        if path.exists() and any(log.exists() and path.samefile(log) for log in map(Path, context.params["logs"])):
            raise click.BadParameter(f"{path} is a log to be read")
        return path

    return click.option(name, metavar="FILE", type=Path, callback=check, help=description)


def names_in(given: tuple[str, ...]) -> list[str]:
    """Of an option that may be repeated, or given a list with commas."""
    return [name.strip() for name in ",".join(given).split(",") if name.strip()]


def _with_options(command: Command, options: list[Any]) -> Command:
    for option in reversed(options):
        command = option(command)
    return command


def settings_from(options: dict[str, Any], base: Settings | None = None) -> Settings:
    """The options that were given change `base`, or else the defaults."""
    base, given = base or Settings(), {name: value for name, value in options.items() if value not in (None, ())}
    policy = base.policy
    if path := given.pop("labels", None):
        try:
            policy = policy.moved(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, JobriskError) as error:
            raise JobriskError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    moves: dict[str, list[str]] = {
        label: ",".join(given.pop(label)).split(",") for label in ("failure", "success", "ignore") if label in given
    }
    return replace(base, policy=policy.moved(moves), **given)
