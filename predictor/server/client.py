"""Asking `jobrisk serve`, with the standard library alone."""

import http.client
import json
import socket
from pathlib import Path
from typing import Any

from jobrisk.features.errors import JobriskError

TIMEOUT_S = 30


def ask(path: Path, route: str, body: bytes | None = None) -> dict[str, Any]:
    connection = http.client.HTTPConnection("jobrisk")
    with socket.socket(socket.AF_UNIX) as connection.sock:
        try:
            connection.sock.settimeout(TIMEOUT_S)
            connection.sock.connect(str(path))
            connection.request("GET" if body is None else "POST", route, body)
            response = connection.getresponse()
            content = response.read()
            if response.status != http.client.OK:
                raise JobriskError(content.decode(errors="replace")[:1_000])
            return dict(json.loads(content))
        except (OSError, http.client.HTTPException, ValueError, TypeError) as error:
            problem = getattr(error, "strerror", None) or error
            raise JobriskError(f"{path}: no answer from a jobrisk server: {problem}") from error
