import asyncio
import tempfile
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from jobrisk.predictor.server import app
from jobrisk.predictor.server.listening import listening


@pytest.fixture
def server(store):
    """A server in a thread. A socket's path must be short, so it is not under tmp_path."""
    service, ready, stopped = app.Service(store), threading.Event(), threading.Event()

    async def serve(path):
        async with listening(service, path):
            ready.set()
            await asyncio.to_thread(stopped.wait)

    with tempfile.TemporaryDirectory() as folder:
        (thread := threading.Thread(target=asyncio.run, args=[serve(Path(folder, "s"))])).start()
        ready.wait()
        yield SimpleNamespace(socket=Path(folder, "s"), service=service)
        stopped.set()
        thread.join()
