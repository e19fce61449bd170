"""The server's life: its socket, its signals, and its watch on the store."""

import asyncio
import gc
import logging
import signal
import socket
import stat
from pathlib import Path

from aiohttp import web

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.server.app import Service

CHECK_EVERY_S = 2
_log = logging.getLogger(__name__)


def serve(folder: Path, path: Path) -> None:
    """Until SIGTERM or SIGINT."""
    _require_free(path)
    asyncio.run(_serve(Service(folder), path))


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


async def _serve(service: Service, path: Path) -> None:
    stopped = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    runner = web.AppRunner(service.application(), access_log=None, auto_decompress=False, keepalive_timeout=10)
    await runner.setup()
    try:
        await web.UnixSite(runner, path, backlog=1_024).start()
        path.chmod(0o666)
    except OSError as error:
        raise JobriskError(f"{path}: cannot listen there: {error.strerror or error}") from error
    # Otherwise each full collection walks the libraries' objects, in the middle of some request.
    gc.freeze()
    _log.info(f"Listening on {path}.")
    while not stopped.is_set():
        try:
            await asyncio.wait_for(stopped.wait(), CHECK_EVERY_S)
        except TimeoutError:
            await asyncio.to_thread(service.refresh)
    await runner.cleanup()
    path.unlink(missing_ok=True)
