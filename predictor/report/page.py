"""A document as one HTML file, which loads nothing and runs nothing."""

import os
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from jobrisk.predictor.auditing.summary import Audit
from jobrisk.predictor.report.charts import svg
from jobrisk.predictor.report.document import Document, Table
from jobrisk.predictor.report.of_audit import audit_document
from jobrisk.predictor.safe_text import for_terminal
from jobrisk.predictor.wording import cells
from jobrisk.predictor.writers import replacing

if TYPE_CHECKING:
    from jobrisk.predictor.evaluation import Evaluation


def write_report(result: "Audit | Evaluation", path: str | os.PathLike[str]) -> None:
    """The file is private to its owner."""
    document = _document(result)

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
    with replacing(Path(path)) as draft:
        draft.write_text(template.render(document=document), encoding="utf-8")


def _document(result: "Audit | Evaluation") -> Document:
    if isinstance(result, Audit):
        return audit_document(result)
    # Imported here so that an audit does not wait for the learning libraries.
    from jobrisk.predictor.report.of_evaluation import evaluation_document

    return evaluation_document(result)
