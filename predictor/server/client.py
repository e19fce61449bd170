"""Asking `jobrisk serve`, with the standard library alone."""

import http.client
import json
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any

from jobrisk.features.errors import ArgumentError, JobriskError

TIMEOUT_S = 30
WRONG_USAGE = "Jobrisk-Wrong-Usage"
"""The header of a refusal that is about an option, not about data."""


def ask(path: Path, route: str, body: bytes | None = None) -> dict[str, Any]:
    connection = http.client.HTTPConnection("jobrisk")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        try:
            connection.sock.settimeout(TIMEOUT_S)
            connection.sock.connect(str(path))
            # A server that refuses a request may close before it has all arrived. Its answer says why.
            with suppress(BrokenPipeError):
                connection.request("GET" if body is None else "POST", route, body)
            response = connection.getresponse()
            content = response.read()
            if response.status != http.client.OK:
                refusal = ArgumentError if response.getheader(WRONG_USAGE) else JobriskError
                raise refusal(content.decode(errors="replace")[:1_000])
            return dict(json.loads(content))
        except (OSError, http.client.HTTPException, ValueError, TypeError) as error:
            problem = getattr(error, "strerror", None) or error
            raise JobriskError(f"{path}: no answer from a jobrisk server: {problem}") from error
