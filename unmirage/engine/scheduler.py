"""Runs many coroutines at once, and serves their calls in batches.

A job is written as if it were alone: `token = await batched(argmax, logits)`. The scheduler
waits until every job is blocked, hands all the arguments for one function to it in a single
call, and resumes their owners. No job waits for another to finish.
"""

import types
from collections import defaultdict
from collections.abc import Callable, Coroutine, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, TypeVar

A = TypeVar("A")
T = TypeVar("T")
Job = Coroutine[Any, Any, T]
Server = Callable[[Sequence[A]], Sequence[T]]
_Continuation = Callable[[Any], None]


async def batched(server: Server[A, T], argument: A) -> T:
    """`server([argument])[0]`, computed together with the other jobs' calls to `server`."""
    return await _suspend(_Call(server, argument))


async def gather(jobs: Iterable[Job[T]]) -> list[T]:
    """Runs `jobs` side by side, so that their calls share batches."""
    jobs = list(jobs)
    return await _suspend(_Fork(jobs)) if len(jobs) > 1 else [await job for job in jobs]


def run(jobs: Iterable[Job[T]], at_once: int, slowest: Server[Any, Any]) -> Iterator[T]:
    """The jobs' results as they finish. `slowest` is served only when nothing else is asked."""
    waiting, loop, live = iter(jobs), _Loop(), 0
    finished: list[T] = []
    try:
        while True:
            for job in islice(waiting, at_once - live):
                live += 1
                loop.resume(job, finished.append, None)
            if finished:
                live -= len(finished)
                yield from finished
                finished.clear()
            elif loop.calls:
                loop.serve(next((server for server in loop.calls if server != slowest), slowest))
            else:
                return
    finally:
        for job in loop.blocked:
            job.close()


@dataclass(slots=True)
class _Call:
    server: Server[Any, Any]
    argument: Any


@dataclass(slots=True)
class _Fork:
    jobs: list[Job[Any]]


@types.coroutine
def _suspend(request: _Call | _Fork) -> Generator[_Call | _Fork, Any, Any]:
    return (yield request)


class _Loop:
    def __init__(self) -> None:
        self.calls: dict[Server[Any, Any], list[tuple[Any, _Continuation]]] = defaultdict(list)
        self.blocked: set[Job[Any]] = set()

    def serve(self, server: Server[Any, Any]) -> None:
        arguments, continuations = zip(*self.calls.pop(server), strict=True)
        for proceed, result in zip(continuations, server(arguments), strict=True):
            proceed(result)

    def resume(self, job: Job[Any], finish: _Continuation, value: Any) -> None:
        try:
            request = job.send(value)
        except StopIteration as done:
            self.blocked.discard(job)
            finish(done.value)
            return
        self.blocked.add(job)
        proceed = partial(self.resume, job, finish)
        if isinstance(request, _Call):
            self.calls[request.server].append((request.argument, proceed))
        else:
            self._fork(request.jobs, proceed)

    def _fork(self, jobs: list[Job[Any]], proceed: _Continuation) -> None:
        results: dict[int, Any] = {}

        def join(index: int, result: Any) -> None:
            results[index] = result
            if len(results) == len(jobs):
                proceed([results[index] for index in range(len(jobs))])

        self.blocked.update(jobs)
        for index, job in enumerate(jobs):
            self.resume(job, partial(join, index), None)
