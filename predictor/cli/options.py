"""Options that several commands share."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from jobrisk.features.errors import JobriskError

if TYPE_CHECKING:
    from jobrisk.models.settings import Settings

Command = TypeVar("Command", bound=Callable[..., None])
_DAYS = click.FloatRange(0, min_open=True)

logs = click.argument("logs", metavar="LOG...", nargs=-1, required=True)
model = click.option("--model", metavar="DIR", required=True, type=Path, help="The model store.")
timezone = click.option(
    "--timezone", metavar="ZONE", help="The zone of times that name none.  [default: the store's, or this machine's]"
)
output_format = click.option("--format", "output_format", type=click.Choice(["table", "csv", "json"]), default="table")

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
    click.option("--labels", type=Path, metavar="FILE", help="A TOML file with lists `failure`, `success`, `ignore`."),
    click.option("--failure", metavar="STATE", multiple=True, help="Count this state as a failure."),
    click.option("--success", metavar="STATE", multiple=True, help="Count this state as a success."),
    click.option("--ignore", metavar="STATE", multiple=True, help="Count this state as neither."),
]


def settings(command: Command) -> Command:
    for option in reversed(_SETTINGS):
        command = option(command)
    return command


def settings_from(options: dict[str, Any]) -> "Settings":
    from jobrisk.features.labels import LabelPolicy
    from jobrisk.models.settings import Settings

    policy, given = LabelPolicy(), {name: value for name, value in options.items() if value}
    if path := given.pop("labels", None):
        try:
            policy = policy.moved(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except (OSError, ValueError, JobriskError) as error:
            raise JobriskError(f"{path}: {getattr(error, 'strerror', None) or error}") from error
    moves: dict[str, list[str]] = {
        label: ",".join(given.pop(label)).split(",") for label in ("failure", "success", "ignore") if label in given
    }
    return Settings(policy=policy.moved(moves), **given)
