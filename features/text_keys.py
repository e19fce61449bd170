"""Character-priority keys: letters matter most, then separators, then digits."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# A letter after a digit tells a hash (3fa9c01) from a word and a number (cfd1024).
_HASH = r"(?<![^\W_])(?=[0-9a-f]*\d[a-f])[0-9a-f]{7,}(?![^\W_])"
_RANDOM_PART = re.compile(f"{_UUID}|{_HASH}")
_MONTH = (
    "(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    "|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_NUMERIC_DATE = r"(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d(?:[t_ -][0-2]\d(?:[-:.]?[0-5]\d){1,2})?"
_WORDY_DATE = rf"(^|[^\p{{L}}\d])(?:\d+[-_.]?{_MONTH}(?:[-_.]?\d+)?|{_MONTH}[-_.]?\d+)($|[^\p{{L}}\d])"


def patterns(texts: pa.Array) -> pa.Array:
    """Lower case, with each hash, date and run of digits as `#`: `Relax_12-3fa9c01` gives `relax_#-#`."""
    texts = pc.utf8_lower(texts)
    # The look-arounds need Python's slow engine, so only likely texts go through it.
    likely = pc.and_(*(pc.match_substring_regex(texts, mark) for mark in ("[0-9a-f]{7}", r"\d[a-f]|-[0-9a-f]{12}")))
    if masked := [_RANDOM_PART.sub("0", text) for text in texts.filter(likely).to_pylist()]:
        texts = pc.replace_with_mask(texts, likely, pa.array(masked, texts.type))
    texts = _replaced(_replaced(texts, _NUMERIC_DATE, "0"), _WORDY_DATE, r"\1#\2")
    return _replaced(texts, r"[\p{N}#]+", "#")


def letters(masked: pa.Array) -> pa.Array:
    """The letters of each pattern. One without letters, such as `#_#`, keeps its shape."""
    only = _replaced(masked, r"[^\p{L}\p{M}]+", "")
    return pc.if_else(pc.equal(only, ""), masked, only)


def path_letters(paths: pa.Array) -> pa.Array:
    """The letters of each component, `#` for one with none: `/proj/2026/Run_1/` gives `/proj/#/run`."""
    components = pc.utf8_rtrim(_replaced(patterns(paths), r"/+", "/"), "/")
    marked = _replaced(components, r"/[^\p{L}\p{M}/]+", "/#")
    only = _replaced(marked, r"([\p{L}\p{M}])[^\p{L}\p{M}/]+", r"\1")
    return _replaced(only, r"#([\p{L}\p{M}])", r"\1")


def parents(paths: pa.Array) -> pa.Array:
    return _replaced(paths, r"/?[^/]*$", "")


def leaves(paths: pa.Array) -> pa.Array:
    return _replaced(paths, r"^[^\x00]*/", "")


def _replaced(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    """By Arrow's engine, which knows the letters of every script."""
    if r"\p" in pattern and not pc.string_is_ascii(texts).false_count:
        # Those classes take milliseconds to compile.
        pattern = pattern.replace(r"\p{L}", "a-z").replace(r"\p{M}", "").replace(r"\p{N}", "0-9")
    return pc.replace_substring_regex(texts, pattern, replacement)
