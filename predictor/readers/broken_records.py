"""Records that a line break in a user's text has split, in formats that do not escape it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

_MOST_PIECES = 100


def rejoined(
    pieces: Iterable[tuple[int, str]], breaks_off: Callable[[str], object], begins_record: Callable[[str], object]
) -> Iterator[tuple[int, str]]:
    """Whole records, and an empty text in place of any that a user may have written.

    `breaks_off` says that a piece ends inside a user's text. What follows, up to the last piece that begins no
    record, is then the rest of it. Without such a piece, the next record may have borrowed its ending.
    """
    pieces, ahead = iter(pieces), deque[tuple[int, str]]()
    while piece := ahead.popleft() if ahead else next(pieces, None):
        if not breaks_off(piece[1]):
            yield piece
            continue
        ahead.extend(islice(pieces, _MOST_PIECES - len(ahead)))
        length = 0
        for count, (_, text) in enumerate(ahead, 1):
            if not begins_record(text):
                length = count
            elif length and breaks_off(text):
                break
        rest = [ahead.popleft() for _ in range(length or min(1, len(ahead)))]
        if any(begins_record(text) for _, text in rest):
            yield from (piece, (rest[0][0], ""))
        else:
            yield piece[0], "\n".join(text for _, text in (piece, *rest))
