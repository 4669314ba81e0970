"""A cohort's inputs shared among dask.distributed workers, on this machine or many."""

import logging
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from itertools import islice
from typing import Any
from uuid import uuid4

import torch
from dask.system import CPU_COUNT
from distributed import Client, KilledWorker, LocalCluster, as_completed

from hilum.core.errors import InputError
from hilum.core.outcome import CaseResult
from hilum.core.quiet import quiet_logger
from hilum.runtime.memory import reuse_freed_memory
from hilum.workflows.bundle.recipe import Recipe
from hilum.workflows.console import say

_CONNECT_SECONDS = 15
# Inputs are handed over a few at a time, so that the scheduler's memory does not grow with the cohort.
_WAITING_PER_THREAD = 2

_worker_lock = threading.Lock()
_worker_jobs: dict[str, Any] = {}


def results_from_cluster(
    recipe: Recipe, dataset: Sequence[Any], workers: int, scheduler: str | None
) -> Iterator[tuple[int, CaseResult | None]]:
    """Each input's index and result, in the order in which they finish; None if it killed every worker that took it.

    The scheduler gives a dead worker's input to another, and gives up on an input that keeps killing workers.
    Inputs that merely waited on those workers share the blame, so each such input gets a last try by itself.
    """
    recipe, run = recipe.replacing(dataset=[], workers=1, scheduler=None), uuid4().hex
    needs_script = "__main__" in repr(recipe.config)
    with (
        nullcontext() if needs_script else _without_rerunning_the_script(),
        _client(workers, scheduler) as client,
    ):

        def submit(index: int, attempt: str) -> Any:
            key = (f"hilum-{attempt}-{run}", index)
            return client.submit(_attempt_on_worker, run, recipe, dataset[index], os.getcwd(), key=key)

        waiting, running, suspects = iter(range(len(dataset))), as_completed(loop=client.loop), []
        while True:
            room = _WAITING_PER_THREAD * max(sum(client.nthreads().values()), 1) - running.count()
            running.update([submit(index, "case") for index in islice(waiting, max(room, 0))])
            if running.is_empty():
                break
            for future in running.next_batch():
                try:
                    yield future.key[1], future.result()
                except KilledWorker:
                    suspects.append(future.key[1])
        for index in suspects:
            try:
                yield index, submit(index, "alone").result()
            except KilledWorker:
                yield index, None


@contextmanager
def _client(workers: int, scheduler: str | None) -> Iterator[Client]:
    with ExitStack() as stack:
        if scheduler is None:
            threads = str(max(CPU_COUNT // workers, 1))
            stack.enter_context(quiet_logger("distributed"))
            address = stack.enter_context(
                LocalCluster(
                    n_workers=workers,
                    threads_per_worker=1,
                    host="127.0.0.1",
                    dashboard_address=None,
                    scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # It serves HTTP even so.
                    memory_limit=0,
                    security=True,  # Without keys, any user of this machine could run code as this one.
                    silence_logs=logging.CRITICAL,
                    env={"HILUM_THREADS": threads},
                )
            )
        try:
            client = stack.enter_context(Client(scheduler or address, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(str(scheduler), "no dask.distributed scheduler answers there") from error
        if not client.nthreads():
            say("Waiting for the scheduler's first worker.")
        yield client


@contextmanager
def _without_rerunning_the_script() -> Iterator[None]:
    """A new process first runs the main script again, and with it the user's call. It spares a package's `__main__`."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


def _attempt_on_worker(run: str, recipe: Recipe, item: Any, working_folder: str) -> CaseResult:
    # One input at a time in a process: a job is not thread-safe, and uses the worker's cores itself.
    with _worker_lock:
        if run not in _worker_jobs:
            _worker_jobs.clear()
            # Relative paths in the config and the inputs mean what they meant to the user.
            if os.path.isdir(working_folder):
                os.chdir(working_folder)
            if threads := os.environ.get("HILUM_THREADS"):
                torch.set_num_threads(int(threads))
            reuse_freed_memory()  # Dask has its workers give memory back at once, which doubles a study's time.
            _worker_jobs[run] = recipe.build_job()
        result: CaseResult = _worker_jobs[run].attempt(item)
        return result
