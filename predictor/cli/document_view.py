"""A document as text. Its charts are left out."""

import textwrap

import click

from jobrisk.predictor.cli.terminal import print_columns
from jobrisk.predictor.report.document import Card, Document, Table
from jobrisk.predictor.safe_text import for_terminal


def show_document(document: Document) -> None:
    click.echo("\n".join([document.lead, "", *document.facts]))
    for title, blocks in document.sections.items():
        click.secho(f"\n== {title} ==", bold=True)
        for block in blocks:
            if isinstance(block, Table):
                click.echo(f"\n{block.caption}" if block.caption else "")
                print_columns(*block.columns())
            elif isinstance(block, Card):
                click.echo(for_terminal(f"* {block.title}{f' ({block.cost})' * bool(block.cost)}"))
                _paragraphs(block.evidence, f"Do: {block.action}", indent="  ")
            elif isinstance(block, str):
                _paragraphs(block)


def _paragraphs(*texts: str, indent: str = "") -> None:
    for text in texts:
        lines = textwrap.wrap(for_terminal(text), 110, break_long_words=False, break_on_hyphens=False)
        click.echo(textwrap.indent("\n".join(lines), indent))
