"""Times each call, and logs each write with a trace id that is propagated to the trainer or the tagger."""

import math
import re
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import grpc

from lineartag.runtime.logs import Trace, current_trace, generate_trace_id, log
from lineartag.runtime.metrics import CALL_SECONDS_HISTOGRAM

REQUEST_ID_HEADER = "x-request-id"
_REQUEST_ID_PATTERN = re.compile(r"[A-Za-z0-9._:-]{1,64}")

Call = Callable[[Any, grpc.ServicerContext], bytes]


class _CallTrace(Trace):
    """Resolves its id lazily, since a list call never needs it."""

    def __init__(self, context: grpc.ServicerContext) -> None:
        self._context = context
        self._ids = ()

    def get_ids(self) -> Sequence[str]:
        if not self._ids:
            request_id = get_header(self._context, REQUEST_ID_HEADER) or ""
            self._ids = [request_id if _REQUEST_ID_PATTERN.fullmatch(request_id) else generate_trace_id()]
        return self._ids

    def is_abandoned(self) -> bool:
        return not self._context.is_active()

    def get_remaining_seconds(self) -> float:
        remaining_seconds: float | None = self._context.time_remaining()
        return math.inf if remaining_seconds is None else remaining_seconds


def get_header(context: grpc.ServicerContext, name: str) -> str | None:
    """Return the first value of the call's metadata key `name`, if any."""
    for key, value in context.invocation_metadata():
        if key == name:
            return str(value)
    return None


def instrument_call(method_name: str, call: Call) -> Call:
    """Wrap `call` with a trace, the latency histogram, and a log line if it writes."""
    get_histogram = cache(lambda code: CALL_SECONDS_HISTOGRAM.labels(method_name, code))

    def run_call(request: Any, context: Any) -> bytes:
        start_time = time.perf_counter()
        trace = _CallTrace(context)
        code = "OK"
        reset_token = current_trace.set(trace)
        try:
            reply = call(request, context)
            if trace.has_written:
                context.set_trailing_metadata(((REQUEST_ID_HEADER, trace.get_ids()[0]),))
            return reply
        except Exception:
            code = (context.code() or grpc.StatusCode.UNKNOWN).name
            raise
        finally:
            seconds = time.perf_counter() - start_time
            get_histogram(code).observe(seconds)
            if trace.has_written:
                log.info("%s %s in %.0f ms", method_name, code, 1e3 * seconds)
            current_trace.reset(reset_token)

    return run_call
