"""Calendar periods, of a length that gives a readable chart, and how a table of them is shown."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from jobrisk.features.arrays import Ints
from jobrisk.features.vocabulary import DAY
from jobrisk.predictor.output.document import Chart, Table

_DAYS = {"D": 1, "W": 7, "M": 30, "Q": 91, "Y": 365}
_WHOLE_SHARE = 0.8
type Span = tuple[int, int]


def periods(times: Ints, covered: Span, most: int, gaps: Sequence[Span] = ()) -> tuple[Ints, pd.DataFrame]:
    """Each time's place in a table of periods. It has `from`, `to`, and whether the log covers the period `whole`."""
    unit = next((unit for unit, days in _DAYS.items() if np.ptp(times) <= most * days * DAY), "Y")
    every = pd.period_range(pd.Timestamp(times.min(), unit="s"), pd.Timestamp(times.max(), unit="s"), freq=unit)
    begins, ends = (each.start_time.to_numpy("datetime64[s]").astype(np.int64) for each in (every, every + 1))
    inside, *missing = (
        np.maximum(np.minimum(ends, last) - np.maximum(begins, first), 0) for first, last in (covered, *gaps)
    )
    days = {"from": every.start_time.strftime("%Y-%m-%d"), "to": every.end_time.strftime("%Y-%m-%d")}
    table = pd.DataFrame(days | {"whole": inside - sum(missing) >= _WHOLE_SHARE * (ends - begins)})
    return np.searchsorted(begins, times, "right") - 1, table


def period_table(table: pd.DataFrame, caption: str = "") -> Table:
    marked = table.assign(to=table["to"].where(table["whole"], table["to"] + " (in part)"))
    return Table(marked.drop(columns="whole"), caption, most_as_text=len(table))


def period_chart(table: pd.DataFrame, title: str, y_label: str, lines: dict[str, str]) -> list[Chart]:
    """Of some columns, by their lines' names, if there is a line to draw. A part of a period would be a false spike."""
    whole = table.loc[table["whole"].idxmax() : table["whole"][::-1].idxmax()]
    dates = list(np.array(whole["from"].tolist(), dtype="datetime64[D]"))
    points = {name: (dates, whole[column].where(whole["whole"]).tolist()) for name, column in lines.items()}
    chart = Chart(title, "first day of the period", y_label, dict(points), "y" if y_label == "share" else "")
    return [chart] if len(table[table["whole"]].dropna(subset=list(lines.values()))) > 1 else []
