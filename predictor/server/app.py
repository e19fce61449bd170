"""The routes. Each knows its caller from the socket, never from the request."""

import asyncio
import logging
import os
import socket
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import pandas as pd
from aiohttp import web

from jobrisk.features.errors import ArgumentError, JobriskError
from jobrisk.features.task_ranges import task_count
from jobrisk.models.runner import Runner
from jobrisk.predictor.api import Predictor
from jobrisk.predictor.evaluation.status import hook_is_quiet
from jobrisk.predictor.output.tables import records
from jobrisk.predictor.readers.logs import read_jobs
from jobrisk.predictor.readers.sources import is_packed
from jobrisk.predictor.scoring.known_jobs import WarmJobs
from jobrisk.predictor.scoring.requests import Requests, is_pending, numbered
from jobrisk.predictor.scoring.score import as_records, score
from jobrisk.predictor.scripts.request import jobs_to_score
from jobrisk.predictor.scripts.submission import Submission
from jobrisk.predictor.server import limits
from jobrisk.predictor.server.client import WRONG_USAGE
from jobrisk.predictor.server.limits import (
    MOST_ENDED_TASKS,
    MOST_LISTING_BYTES,
    MOST_LISTING_LINES,
    MOST_ROWS,
    RateLimit,
    require_few_rows,
)
from jobrisk.predictor.server.warning import Warner
from jobrisk.predictor.slurm.records import listed
from jobrisk.predictor.store import cache
from jobrisk.predictor.store.cache import OtherVersionError
from jobrisk.predictor.store.files import user_name
from jobrisk.predictor.store.folder import Store
from jobrisk.predictor.store.manifest import Manifest, NewerFormatError

MOST_REQUEST_BYTES = 64 * 1_024
SLOW_REQUEST_COST = 50
_RESTART = "the store was written by another version of jobrisk or its libraries: restart `jobrisk serve`"
_ONE_THREAD = Runner(threads=1)
_log = logging.getLogger(__name__)


class _Warm:
    """One state of the store, held in memory."""

    def __init__(self, store: Store, manifest: Manifest, now: int) -> None:
        self.manifest, self._fit = manifest, cache.load_fit(store.folder, manifest)
        self._known = WarmJobs(store.history(manifest), cache.load_encoder(store.folder, manifest), now, manifest)
        self._newest_event = now - store.ages(manifest, now)[1]
        self.is_quiet = hook_is_quiet(store, manifest, now)
        self.notes = list(filter(None, [self._fit.record.thin_history_note]))
        # So that the first caller finds the site's indexes built.
        self.score([{"user": ""}], now)

    def score(self, jobs: list[dict[str, Any]], now: int, edited_at: object = None) -> list[dict[str, Any]]:
        """For the components of one user's new job."""
        requests = Requests.of_new_jobs(jobs, now, int(str(edited_at)) if edited_at else None)
        return as_records(score(self._fit, self._known, requests, now, _ONE_THREAD))

    def ages(self, now: int) -> tuple[int, int]:
        return self.manifest.model_age(now), max(now - self._newest_event, 0)


class Service:
    def __init__(self, folder: Path) -> None:
        self._store, self._predictor = Store(folder), Predictor(folder)
        self._warm, self._problem = self._load(), ""
        self._limit, self._warner = RateLimit(), Warner()
        self._slow_work = ThreadPoolExecutor(1)
        self._busy: set[int] = set()
        """The users who have a slow request under way."""

    def _load(self) -> _Warm:
        return self._store.read(lambda manifest: _Warm(self._store, manifest, int(time.time())))

    def refresh(self) -> None:
        """Take up the store's newest state. Until that has loaded, and if it cannot be, the last one serves."""
        try:
            if self._store.read(lambda manifest: manifest) != self._warm.manifest:
                self._warm = self._load()
            self._problem = ""
        except JobriskError as error:
            if (problem := _with_remedy(error)) != self._problem:
                _log.warning(f"Still serving the last good state: {problem}")
            self._problem = problem

    def application(self) -> web.Application:
        app = web.Application(client_max_size=MOST_LISTING_BYTES, middlewares=[_errors_as_text])
        app.router.add_get("/health", self._health)
        routes = {"score": self._score, "listing": self._listing, "queue": self._queue, "warn": self._warn}
        routes |= {"running": self._running, "why": self._why}
        for route, handler in routes.items():
            app.router.add_post(f"/{route}", handler)
        return app

    def _about(self) -> dict[str, Any]:
        model_age_s, history_age_s = self._warm.ages(int(time.time()))
        level = self._warm.manifest.settings.wait_level
        return {"model_age_s": model_age_s, "history_age_s": history_age_s, "wait_level": level}

    async def _health(self, request: web.Request) -> web.Response:
        state = {"status": "stale", "problem": self._problem} if self._problem else {"status": "ok"}
        return web.json_response(state | self._about() | {"timezone": self._warm.manifest.timezone})

    async def _score(self, request: web.Request) -> web.Response:
        caller = await self._admit(request, MOST_REQUEST_BYTES)
        body = await request.json()
        jobs = jobs_to_score(Submission.from_json(body | {"options": {"user": caller.name} | body.get("options", {})}))
        caller.require_self(jobs[0]["user"])
        if body.get("compare_partitions"):
            self._charge(caller, SLOW_REQUEST_COST)
            # Where an account's jobs have run is for its members to know, and only their own jobs show who they are.
            job = pd.DataFrame(jobs).drop(columns=[] if caller.trusted else ["account"], errors="ignore")
            answer = await self._slowly(caller, lambda: {"scores": records(self._predictor.compare_partitions(job))})
        else:
            self._charge(caller, len(jobs) - 1)
            answer = {
                "scores": self._warm.score(jobs, int(time.time()), body.get("edited_at")),
                "notes": self._warm.notes,
            }
        return web.json_response({"jobs": jobs, **answer, **self._about()})

    async def _queue(self, request: web.Request) -> web.Response:
        caller = await self._admit(request, MOST_LISTING_BYTES, SLOW_REQUEST_COST)
        rows = await request.json()
        require_few_rows(len(rows) - 1)
        return web.json_response(await self._slowly(caller, lambda: self._own_jobs(caller, listed(rows))))

    async def _running(self, request: web.Request) -> web.Response:
        caller = await self._admit(request, MOST_LISTING_BYTES, SLOW_REQUEST_COST)
        if (rows := await request.json()) is not None:
            require_few_rows(len(rows) - 1)

        def scored() -> dict[str, Any]:
            if rows is not None:
                return self._own_jobs(caller, listed(rows), running=True)
            stored = self._predictor.running_jobs()
            return self._own_jobs(caller, stored[caller.owns(stored["user"])], running=True)

        return web.json_response(await self._slowly(caller, scored))

    async def _why(self, request: web.Request) -> web.Response:
        caller = await self._admit(request, MOST_REQUEST_BYTES, SLOW_REQUEST_COST)
        job_id, user = str((await request.json())["job_id"]), None if caller.trusted else caller.name

        def diagnosed() -> dict[str, Any]:
            return {"diagnosis": asdict(self._predictor.why(job_id, user=user, read_output=False))}

        return web.json_response(await self._slowly(caller, diagnosed))

    async def _listing(self, request: web.Request) -> web.Response:
        caller = await self._admit(request, MOST_LISTING_BYTES, SLOW_REQUEST_COST)
        text = await request.read()
        if max(text.count(b"\n"), text.count(b"\r")) > MOST_LISTING_LINES:
            raise JobriskError(f"a listing may have at most {MOST_LISTING_LINES:,} lines and {MOST_ROWS:,} jobs")
        if is_packed(text):
            raise JobriskError("a listing must be plain text")

        def scored() -> dict[str, Any]:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "listing")).write_bytes(text)
                return self._own_jobs(caller, read_jobs(path, history=False, timezone=self._warm.manifest.timezone))

        return web.json_response(await self._slowly(caller, scored))

    def _own_jobs(self, caller: _Caller, given: pd.DataFrame, *, running: bool = False) -> dict[str, Any]:
        """As `Predictor.score`, but of an ordinary caller's rows only their own count."""
        require_few_rows(len(given))
        given = given.reset_index(drop=True)
        ids = numbered(given)
        if sum(map(task_count, ids[~is_pending(given, int(time.time()))])) > MOST_ENDED_TASKS:
            raise JobriskError(f"the arrays in a listing may have at most {MOST_ENDED_TASKS:,} tasks that have ended")
        if not (own := caller.owns(given["user"])).all():
            _log.warning(f"{sum(~own):,} of {len(given):,} jobs are not {caller.name}'s, so they were left out.")
            given = given.assign(job_id=ids)[own]
        scores = self._predictor.score(given, running=running)
        return {"jobs": records(given.loc[scores.index]), "scores": records(scores), **self._about()}

    async def _warn(self, request: web.Request) -> web.Response:
        caller = await self._admit(request, MOST_REQUEST_BYTES)
        form = {name: str(value) for name, value in (await request.post()).items()}

        def scored(submission: Submission) -> dict[str, Any]:
            return self._warm.score(jobs_to_score(submission)[:1], int(time.time()), form.get("edited_at"))[0] | {
                "thin_history": bool(self._warm.notes),
                "mostly_wrong": self._warm.is_quiet,
            }

        return web.Response(text=self._warner.answer(form, caller.uid, caller.name, scored, request.transport))

    async def _admit(self, request: web.Request, most_bytes: int, cost: int = 1) -> _Caller:
        caller = _Caller(request)
        self._charge(caller, cost)
        if request.content_length is None:
            raise web.HTTPLengthRequired
        if request.content_length > most_bytes:
            raise web.HTTPRequestEntityTooLarge(
                most_bytes, request.content_length, text=f"a request may hold at most {most_bytes:,} bytes"
            )
        try:
            async with asyncio.timeout(limits.STALLED_AFTER_S):
                await request.read()
        except TimeoutError as error:
            raise web.HTTPRequestTimeout(text=f"the request did not arrive in {limits.STALLED_AFTER_S} s") from error
        return caller

    def _charge(self, caller: _Caller, cost: int) -> None:
        if not (caller.trusted or self._limit.allows(caller.uid, cost, time.monotonic())):
            raise web.HTTPTooManyRequests(text="too many requests: wait a few seconds")

    async def _slowly(self, caller: _Caller, work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        """Work that reads the store takes turns on one thread. Its answer gains the `notes` that it logged."""
        if caller.uid in self._busy and not caller.trusted:
            raise web.HTTPTooManyRequests(text="your last listing or comparison is still being scored")
        self._busy.add(caller.uid)
        turn = self._slow_work.submit(_with_notes, work)
        turn.add_done_callback(lambda _: self._busy.discard(caller.uid))
        try:
            return await asyncio.wait_for(asyncio.wrap_future(turn), limits.LONGEST_WORK_S)
        except TimeoutError as error:
            raise web.HTTPServiceUnavailable(text="the server is busy: try again, or with fewer jobs") from error


def _with_notes(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    notes, logger, thread = BufferingHandler(sys.maxsize), logging.getLogger("jobrisk"), threading.get_ident()
    notes.addFilter(lambda record: record.thread == thread and record.levelno >= logging.WARNING)
    logger.addHandler(notes)
    try:
        return work() | {"notes": [record.getMessage() for record in notes.buffer]}
    finally:
        logger.removeHandler(notes)


def _with_remedy(error: JobriskError) -> str:
    """This process has loaded the store before, so if their versions now differ, it is the one that is out of date."""
    return _RESTART if isinstance(error, OtherVersionError | NewerFormatError) else str(error)


class _Caller:
    def __init__(self, request: web.Request) -> None:
        self.uid = peer_uid(request)
        self.trusted = self.uid in (0, os.geteuid())
        """Root and the server's own user can read the store anyway."""
        self.name = user_name(self.uid)

    def owns(self, users: pd.Series[str]) -> pd.Series[bool]:
        return (users == self.name) | self.trusted

    def require_self(self, user: object) -> None:
        if user != self.name and not self.trusted:
            raise web.HTTPForbidden(text=f"you are {self.name}, and can score only your own jobs")


def peer_uid(request: web.Request) -> int:
    if request.transport is None:
        raise web.HTTPBadRequest(text="the connection is closed")
    connection = request.transport.get_extra_info("socket")
    return int(struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[1])


@web.middleware
async def _errors_as_text(request: web.Request, handler: Callable[[web.Request], Awaitable[Any]]) -> Any:
    try:
        return await handler(request)
    except JobriskError as error:
        text, headers = _with_remedy(error), {WRONG_USAGE: "yes"} if isinstance(error, ArgumentError) else {}
        raise web.HTTPBadRequest(text=text.encode(errors="replace").decode(), headers=headers) from error
    except (RecursionError, ValueError, LookupError, TypeError, AttributeError, OverflowError) as error:
        _log.debug("A malformed request", exc_info=True)
        raise web.HTTPBadRequest(text="the request is malformed") from error
