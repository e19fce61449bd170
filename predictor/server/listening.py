"""The server's life: its socket, its signals, and its watch on the store."""

import asyncio
import gc
import logging
import math
import signal
import socket
import stat
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from aiohttp import web

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.server import limits
from jobrisk.predictor.server.app import Service
from jobrisk.predictor.store.files import exists, how_to_own

CHECK_EVERY_S = 2
_log = logging.getLogger(__name__)


def serve(folder: Path, path: Path) -> None:
    """Until SIGTERM or SIGINT."""
    _make_folder(path)
    _require_free(path)
    asyncio.run(_serve(Service(folder), path))


def _make_folder(path: Path) -> None:
    """/run is emptied at each boot. Every user must be able to reach the socket, whatever the umask."""
    missing = False
    try:
        if missing := not exists(path.parent):
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o755)
    except OSError as error:
        remedy = f". {how_to_own(path.parent)}" if missing and isinstance(error, PermissionError) else ""
        raise JobriskError(f"{path}: cannot listen there: {error.strerror}{remedy}") from error


def _require_free(path: Path) -> None:
    """A socket that nothing listens on is left over from a crash, and is replaced."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            if not stat.S_ISSOCK(path.lstat().st_mode):
                raise JobriskError(f"{path}: exists, and is not a socket")
            probe.connect(str(path))
        except OSError:
            return
    raise JobriskError(f"{path}: another server is listening there")


class _Connections:
    """Closes the connections that have stalled between requests, in their headers, or with an answer unread."""

    def __init__(self) -> None:
        self._deadlines: dict[web.RequestHandler, float] = {}

    @web.middleware
    async def watch(self, request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> Any:
        self._deadlines[request.protocol] = math.inf
        try:
            return await handler(request)
        finally:
            self._deadlines[request.protocol] = time.monotonic() + limits.STALLED_AFTER_S

    async def close_stalled(self, server: web.Server) -> None:
        while True:
            await asyncio.sleep(limits.STALLED_AFTER_S / 5)
            now = time.monotonic()
            self._deadlines = {
                each: self._deadlines.get(each, now + limits.STALLED_AFTER_S) for each in server.connections
            }
            for connection, deadline in self._deadlines.items():
                if deadline < now and connection.transport:
                    connection.transport.abort()


@asynccontextmanager
async def listening(service: Service, path: Path) -> AsyncIterator[None]:
    application, connections = service.application(), _Connections()
    application.middlewares.insert(0, connections.watch)
    runner = web.AppRunner(application, access_log=None, auto_decompress=False, shutdown_timeout=limits.STALLED_AFTER_S)
    await runner.setup()
    try:
        await web.UnixSite(runner, path, backlog=1_024).start()
        path.chmod(0o666)
    except OSError as error:
        raise JobriskError(f"{path}: cannot listen there: {error.strerror or error}") from error
    assert runner.server
    closing = asyncio.create_task(connections.close_stalled(runner.server))
    try:
        yield
    finally:
        closing.cancel()
        await runner.cleanup()
        path.unlink(missing_ok=True)


async def _serve(service: Service, path: Path) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with listening(service, path):
        # Otherwise each full collection walks the libraries' objects, in the middle of some request.
        gc.freeze()
        _log.info(f"Listening on {path}.")
        while not stopped.is_set():
            try:
                await asyncio.wait_for(stopped.wait(), CHECK_EVERY_S)
            except TimeoutError:
                await asyncio.to_thread(service.refresh)
