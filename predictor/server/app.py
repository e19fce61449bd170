"""The routes. Each knows its caller from the socket, never from the request."""

import asyncio
import logging
import os
import pwd
import socket
import struct
import tempfile
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd
from aiohttp import web

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.api import Predictor
from jobrisk.predictor.live.records import listed
from jobrisk.predictor.pending import is_pending
from jobrisk.predictor.readers.logs import read_jobs
from jobrisk.predictor.readers.request import Submission
from jobrisk.predictor.server.limits import RateLimit
from jobrisk.predictor.server.warm import WarmStore
from jobrisk.predictor.server.warning import Warner
from jobrisk.predictor.store.folder import Store
from jobrisk.predictor.writers import records

MOST_REQUEST_BYTES = 64 * 1_024
MOST_LISTING_BYTES = 1_024**2
MOST_COMPONENTS = 16
MOST_NAME_CHARACTERS = 4_096
SLOW_REQUEST_COST = 50
_log = logging.getLogger(__name__)


class Service:
    def __init__(self, folder: Path) -> None:
        self._store, self._predictor = Store(folder), Predictor(folder)
        self._warm, self._problem = self._load(), ""
        self._limit, self._warner = RateLimit(), Warner()
        self._slow_work = ThreadPoolExecutor(1)

    def _load(self) -> WarmStore:
        return self._store.read(lambda manifest: WarmStore(self._store, manifest, int(time.time())))

    def refresh(self) -> None:
        """Take up the store's newest state. Until that has loaded, and if it cannot be, the last one serves."""
        try:
            if self._store.read(lambda manifest: manifest) != self._warm.manifest:
                self._warm = self._load()
            self._problem = ""
        except JobriskError as error:
            if str(error) != self._problem:
                _log.warning(f"Still serving the last good state: {error}")
            self._problem = str(error)

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MOST_LISTING_BYTES, middlewares=[_errors_as_text])
        app.router.add_get("/health", self._health)
        routes = {"score": self._score, "listing": self._listing, "queue": self._queue, "warn": self._warn}
        for route, handler in routes.items():
            app.router.add_post(f"/{route}", handler)
        return app

    def _about(self) -> dict[str, Any]:
        manifest = self._warm.manifest
        model_age_s, history_age_s = manifest.ages(int(time.time()))
        return {"model_age_s": model_age_s, "history_age_s": history_age_s, "wait_level": manifest.settings.wait_level}

    async def _health(self, request: web.Request) -> web.Response:
        return web.json_response({"status": "stale" if self._problem else "ok", **self._about()})

    async def _score(self, request: web.Request) -> web.Response:
        caller = self._admit(request, MOST_REQUEST_BYTES)
        body = await request.json()
        options = {"user": caller.name} | body.get("options", {})
        caller.require_self(options["user"])
        jobs = _checked(Submission.from_json(body | {"options": options}))
        if body.get("compare_partitions"):
            self._charge(caller, SLOW_REQUEST_COST)
            # Where an account's jobs have run is for its members to know, and only their own jobs show who they are.
            job = pd.DataFrame(jobs).drop(columns=[] if caller.trusted else ["account"], errors="ignore")
            scores = await self._slowly(lambda: records(self._predictor.compare_partitions(job)))
        else:
            self._charge(caller, len(jobs) - 1)
            now = int(time.time())
            scores = [self._warm.score({"job_id": str(number)} | job, now) for number, job in enumerate(jobs, 1)]
        return web.json_response({"jobs": jobs, "scores": scores, **self._about()})

    async def _queue(self, request: web.Request) -> web.Response:
        caller = self._admit(request, MOST_LISTING_BYTES, SLOW_REQUEST_COST)
        rows = await request.json()
        return web.json_response(await self._slowly(lambda: self._own_pending(caller, listed(rows))))

    async def _listing(self, request: web.Request) -> web.Response:
        caller = self._admit(request, MOST_LISTING_BYTES, SLOW_REQUEST_COST)
        # After a blank line, it cannot be taken for an archive that unpacks to far more.
        text = b"\n" + await request.read()

        def scored() -> dict[str, Any]:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "listing")).write_bytes(text)
                return self._own_pending(caller, read_jobs(path, history=False, timezone=self._warm.manifest.timezone))

        return web.json_response(await self._slowly(scored))

    def _own_pending(self, caller: "_Caller", given: pd.DataFrame) -> dict[str, Any]:
        """History comes from the store alone, never from a caller."""
        given = given[is_pending(given, int(time.time())) & ((given["user"] == caller.name) | caller.trusted)]
        scores = self._predictor.score(given)
        return {"jobs": records(given.loc[scores.index]), "scores": records(scores), **self._about()}

    async def _warn(self, request: web.Request) -> web.Response:
        caller = self._admit(request, MOST_REQUEST_BYTES)
        form = {name: str(value) for name, value in (await request.post()).items()}

        def score(submission: Submission) -> dict[str, Any]:
            return self._warm.score({"job_id": "1"} | _checked(submission)[0], int(time.time()))

        return web.Response(text=self._warner.answer(form, caller.uid, caller.name, score))

    def _admit(self, request: web.Request, most_bytes: int, cost: int = 1) -> "_Caller":
        caller = _Caller(request)
        self._charge(caller, cost)
        if request.content_length is None:
            raise web.HTTPLengthRequired
        if request.content_length > most_bytes:
            raise web.HTTPRequestEntityTooLarge(
                most_bytes, request.content_length, text=f"a request may hold at most {most_bytes:,} bytes"
            )
        return caller

    def _charge(self, caller: "_Caller", cost: int) -> None:
        if not (caller.trusted or self._limit.allows(caller.uid, cost, time.monotonic())):
            raise web.HTTPTooManyRequests(text="too many requests: wait a few seconds")

    async def _slowly(self, work: Callable[[], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._slow_work, work)


class _Caller:
    def __init__(self, request: web.Request) -> None:
        self.uid = peer_uid(request)
        self.trusted = self.uid in (0, os.geteuid())
        """Root and the server's own user can read the store anyway."""
        try:
            self.name = pwd.getpwuid(self.uid).pw_name
        except KeyError:
            self.name = str(self.uid)

    def require_self(self, user: object) -> None:
        if user != self.name and not self.trusted:
            raise web.HTTPForbidden(text=f"you are {self.name}, and can score only your own jobs")


def peer_uid(request: web.Request) -> int:
    if request.transport is None:
        raise web.HTTPBadRequest(text="the connection is closed")
    connection = request.transport.get_extra_info("socket")
    return int(struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])


def _checked(submission: Submission) -> list[dict[str, Any]]:
    jobs = submission.jobs()
    if len(jobs) > MOST_COMPONENTS:
        raise JobriskError(f"a job may have at most {MOST_COMPONENTS} components")
    if any(len(str(value)) > MOST_NAME_CHARACTERS for job in jobs for value in job.values()):
        raise JobriskError(f"a name, path or array may have at most {MOST_NAME_CHARACTERS:,} characters")
    return jobs


@web.middleware
async def _errors_as_text(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> Any:
    try:
        return await handler(request)
    except JobriskError as error:
        raise web.HTTPBadRequest(text=str(error).encode(errors="replace").decode()) from error
    except (RecursionError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        _log.debug("A malformed request", exc_info=True)
        raise web.HTTPBadRequest(text="the request is malformed") from error
