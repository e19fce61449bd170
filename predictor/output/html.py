"""A document as one HTML file, which loads nothing and runs nothing."""

import io
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jobrisk.predictor.output.document import Chart, Document, Table
from jobrisk.predictor.output.tables import replacing
from jobrisk.predictor.output.wording import cells, for_terminal

_COLOURS = ("#0b5cad", "#d1660a", "#2b8a57", "#8a4fb5")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jobrisk",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_DOTS = 40


def write_html(document: Document, path: Path) -> None:
    """The file is private to its owner."""

    def columns(table: Table) -> list[tuple[str, list[str], bool]]:
        values, shapes = table.columns()
        return [(title, *cells(values[title], shapes[title])) for title in values]

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "svg": svg,
        "columns": columns,
        "visible": for_terminal,
        "kind": lambda block: type(block).__name__,
    }
    template = environment.from_string(resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    with replacing(path) as draft:
        draft.write_text(template.render(document=document), encoding="utf-8")


def svg(chart: Chart) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 3.4), layout="constrained")
        axes = figure.subplots()
        colours = iter(_COLOURS)
        for name, (across, up) in chart.lines.items():
            if name.startswith("_"):
                axes.plot(np.asarray(across), up, color="#888", linestyle="--", linewidth=1)
            else:
                dots = "o" if len(up) <= _MOST_DOTS else ""
                axes.plot(np.asarray(across), up, label=name, color=next(colours), marker=dots, markersize=3.5)
            if np.asarray(across).dtype.kind == "M":
                axes.xaxis.set_major_locator(dates := AutoDateLocator(minticks=2, maxticks=7))  # type: ignore[no-untyped-call]
                axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
        for axis in chart.percent:
            getattr(axes, f"{axis}axis").set_major_formatter(PercentFormatter(1, decimals=None))
            getattr(axes, f"set_{axis}lim")(0, None)
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
        axes.grid(color="#e6e6e6")
        figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=9)
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return text.getvalue()[text.getvalue().index("<svg") :]
