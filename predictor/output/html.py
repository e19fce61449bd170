"""A document as one HTML file, which loads nothing, and may run only its own small script."""

import base64
import hashlib
import io
import re
from importlib import resources
from pathlib import Path

import jinja2
import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from jobrisk.predictor.output.document import MOST_ROWS, Chart, Document
from jobrisk.predictor.output.tables import replacing
from jobrisk.predictor.output.wording import for_terminal

# The page's style sheet has the real colours, light and dark. A chart is drawn with a stand-in for each.
_COLOURS = {name: f"#abcd0{at}" for at, name in enumerate("first second third fourth ink soft rule".split())}
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "jobrisk",
    "font.size": 11,
    "axes.spines.top": False,
    "axes.spines.right": False,
    **dict.fromkeys(("text.color", "axes.labelcolor"), _COLOURS["ink"]),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color"), _COLOURS["soft"]),
}
_MOST_DOTS, _PRINTED_ROWS = 40, 25


def write_html(document: Document, path: Path) -> None:
    """The file is private to its owner."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"svg": svg, "visible": for_terminal, "kind": lambda block: type(block).__name__}
    template, script = (resources.files().joinpath(name).read_text() for name in ("page.html", "page.js"))
    page = environment.from_string(template).render(
        document=document,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        most_rows=MOST_ROWS,
        printed_rows=_PRINTED_ROWS,
    )
    with replacing(path) as draft:
        draft.write_text(page)


def svg(chart: Chart) -> str:
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(4.8, 3.2), layout="constrained")
        axes = figure.subplots()
        colours = iter(_COLOURS.values())
        for name, (across, up) in chart.lines.items():
            if name.startswith("_"):
                axes.plot(np.asarray(across), up, color=_COLOURS["soft"], linestyle="--", linewidth=1)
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
        axes.grid(color=_COLOURS["rule"])
        figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=10)
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(text := io.StringIO(), format="svg", transparent=True, metadata=unsigned)
    drawing = text.getvalue()[text.getvalue().index("<svg") :]
    return re.sub(r"#abcd0(\d)", lambda found: f"var(--{list(_COLOURS)[int(found[1])]})", drawing)
