"""Lines for the submission hook to print."""

from jobrisk.predictor.output.wording import for_terminal

HEADER = "jobrisk-warning-1"
"""The hook prints nothing that does not begin and end with this line."""
_LONGEST_LINE = 400


def framed(lines: list[str]) -> str:
    return "".join(f"{line}\n" for line in (HEADER, *(for_terminal(line)[:_LONGEST_LINE] for line in lines), HEADER))
