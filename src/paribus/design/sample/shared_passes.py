"""Let several fits share each read of a stream.

Each fit is a coroutine, on a thread of its own, and only one runs at a time. It is suspended when it requests a pass.
Once all are suspended, one pass serves every request. An estimator therefore needs no code for sharing.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from itertools import batched
from operator import add
from queue import SimpleQueue
from typing import Any

from paribus.data.sources.table import Chunk, Stream
from paribus.errors import ParibusError
from paribus.runtime.threads import numerical_context

# Bounds the threads, and the partial sums that are in memory at once.
_MAX_COROUTINES = 512


@dataclass(frozen=True, eq=False, slots=True)
class _PassRequest:
    """The arguments of `Stream.reduce`."""

    stream: Stream
    prepare: Callable[[Chunk], Any]
    step: Callable[[Any, Any], Any]
    finish: Callable[[Any], Any]


class _Coroutine:
    """Calls `function`. `resume` runs it until its next request, or its end.

    `budget` is the number of coroutines that it may start in turn.
    """

    def __init__(self, function: Callable[[], Any], budget: int) -> None:
        self.budget, self.result = budget, None
        self.request: _PassRequest | None = None
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._outcomes: SimpleQueue[BaseException | None] = SimpleQueue()
        threading.Thread(target=copy_context().run, args=(self._run, function), daemon=True).start()

    def resume(self, reply: Any) -> None:
        self._replies.put(reply)
        if error := self._outcomes.get():
            raise error

    def cancel(self) -> None:
        self._replies.put(CancelledError())

    def request_pass(self, request: _PassRequest) -> Any:
        self.request = request
        self._outcomes.put(None)
        return self._wait_for_reply()

    def _wait_for_reply(self) -> Any:
        reply, self.request = self._replies.get(), None
        if isinstance(reply, BaseException):
            raise reply
        return reply

    def _run(self, function: Callable[[], Any]) -> None:
        try:
            self._wait_for_reply()
            with _current_coroutine.set(self), numerical_context():
                self.result = function()
        except BaseException as error:
            self._outcomes.put(error)
        else:
            self._outcomes.put(None)


_current_coroutine: ContextVar[_Coroutine | None] = ContextVar("current_coroutine", default=None)


def reduce_stream[P, S](
    stream: Stream, prepare: Callable[[Chunk], P], step: Callable[[S | None, P], S], finish: Callable[[S], S]
) -> S:
    """Make a pass as `Stream.reduce` does. Within `map_sharing_passes`, wait for the pass that serves all calls."""
    if coroutine := _current_coroutine.get():
        return coroutine.request_pass(_PassRequest(stream, prepare, step, finish))
    return stream.reduce(partial(call_in_context, prepare), partial(call_in_context, step), finish)


def call_in_context[S](function: Callable[..., S], *args: Any) -> S:
    """Reader and worker threads do not inherit the caller's numerical context."""
    with numerical_context():
        return function(*args)


def map_sharing_passes[T, R](function: Callable[[T], R], items: Sequence[T], is_streamed: bool) -> list[R]:
    """Return `function` of each item. If `is_streamed`, their passes over one stream read it once. Calls may nest."""
    if not is_streamed or len(items) < 2:
        return list(map(function, items))
    budget = parent.budget if (parent := _current_coroutine.get()) else _MAX_COROUTINES
    results: list[Any] = []
    for batch in batched(items, budget, strict=False):
        coroutines = [_Coroutine(partial(function, item), budget // len(batch)) for item in batch]
        try:
            _run_to_completion(coroutines)
        finally:
            for coroutine in coroutines:
                coroutine.cancel()
        results += [coroutine.result for coroutine in coroutines]
    return results


def _run_to_completion(coroutines: list[_Coroutine]) -> None:
    for coroutine in coroutines:
        coroutine.resume(None)
    while waiting := {coroutine: coroutine.request for coroutine in coroutines if coroutine.request}:
        stream = next(iter(waiting.values())).stream
        served = {coroutine: request for coroutine, request in waiting.items() if request.stream is stream}
        for coroutine, reply in zip(served, _make_shared_pass(stream, list(served.values()))):
            coroutine.resume(reply)


def _make_shared_pass(stream: Stream, requests: list[_PassRequest]) -> tuple[Any, ...]:
    """Return the result of each request, or its error."""
    preparations = list(dict.fromkeys(request.prepare for request in requests))
    indices = {prepare: index for index, prepare in enumerate(preparations)}
    steps = [(indices[request.prepare], request.step) for request in requests]
    finish = partial(_finish_all, [request.finish for request in requests])
    return reduce_stream(stream, partial(_prepare_all, preparations), partial(_step_all, steps), finish).states


@dataclass(frozen=True, eq=False, slots=True)
class _SharedState:
    """The state of each request, or the error that ended it, which leaves the other requests running."""

    states: tuple[Any, ...]

    def __add__(self, other: _SharedState) -> _SharedState:
        return _SharedState(tuple(capture_error(add, *pair) for pair in zip(self.states, other.states)))


def capture_error[R](function: Callable[..., R], *args: Any) -> R | ParibusError:
    """Return the result of `function`, or else the error that it raises or that is among `args`."""
    for argument in args:
        if isinstance(argument, ParibusError):
            return argument
    try:
        return function(*args)
    except ParibusError as error:
        return error


def _prepare_all(preparations: list[Callable[[Chunk], Any]], chunk: Chunk) -> list[Any]:
    return [capture_error(prepare, chunk) for prepare in preparations]


def _step_all(steps: list[tuple[int, Any]], shared: _SharedState | None, prepared: list[Any]) -> _SharedState:
    states = shared.states if shared else (None,) * len(steps)
    return _SharedState(tuple(capture_error(step, state, prepared[i]) for (i, step), state in zip(steps, states)))


def _finish_all(finishes: list[Callable[[Any], Any]], shared: _SharedState) -> _SharedState:
    return _SharedState(tuple(map(capture_error, finishes, shared.states)))
