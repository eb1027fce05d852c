"""SIGINT and SIGTERM: the first unwinds the stack, which saves; a second exits immediately."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from tfcap.errors import UserError

SIGNALS = (signal.SIGINT, signal.SIGTERM)
DEBOUNCE_SECONDS = 0.1  # `timeout` and other wrappers forward one signal twice.


@dataclass
class StopRequest:
    signal: int | None = None
    deferral_count: int = 0

    def raise_if_pending(self) -> None:
        if self.signal and not self.deferral_count:
            raise KeyboardInterrupt


stop_request = StopRequest()


@contextmanager
def defer_signals() -> Iterator[None]:
    """Delays the first signal until the block exits."""
    with _intercept_default_sigint():
        stop_request.deferral_count += 1
        try:
            yield
        finally:
            stop_request.deferral_count -= 1
        stop_request.raise_if_pending()


@contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Makes both signals raise `KeyboardInterrupt`, with the signal number as its argument."""
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    threading.Thread(target=_exit_on_second_signal, args=[read_end], daemon=True).start()
    with ExitStack() as cleanup:
        cleanup.callback(os.close, write_end)
        cleanup.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(write_end))
        cleanup.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = _reraise_interrupt
        cleanup.enter_context(_install_handler(*SIGNALS))
        try:
            yield
        except BaseException as error:
            # A library that is importing or tracing may wrap the interrupt in another error.
            if stop_request.signal and not isinstance(error, UserError):
                raise KeyboardInterrupt(stop_request.signal) from error
            raise


@contextmanager
def _intercept_default_sigint() -> Iterator[None]:
    """Under the Python API, Python's own handler would interrupt a step or a checkpoint."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    is_default = signal.getsignal(signal.SIGINT) is signal.default_int_handler
    with _install_handler(signal.SIGINT) if is_main_thread and is_default else ExitStack():
        yield


@contextmanager
def _install_handler(*signal_numbers: int) -> Iterator[None]:
    with ExitStack() as cleanup:
        cleanup.callback(setattr, stop_request, "signal", None)
        for number in signal_numbers:
            cleanup.callback(signal.signal, number, signal.signal(number, _record_signal))
        yield


def _record_signal(number: int, _: object) -> None:
    if not stop_request.signal:
        stop_request.signal = number
        stop_request.raise_if_pending()


def _reraise_interrupt(unraisable: Any) -> None:
    """Python discards an exception raised in a destructor, so this raises it at the next call."""
    if not stop_request.signal:
        sys.__unraisablehook__(unraisable)
    elif unraisable.exc_type is KeyboardInterrupt:
        sys.setprofile(
            lambda frame, event, _: stop_request.raise_if_pending() if event == "call" else None
        )


def _exit_on_second_signal(read_end: int) -> None:
    """Runs in a thread, because Python calls no handler while TensorFlow compiles or computes."""
    first_time = None
    while received := os.read(read_end, 1):
        if received[0] in SIGNALS:
            first_time = first_time or time.monotonic()
            if time.monotonic() - first_time > DEBOUNCE_SECONDS:
                os._exit(128 + received[0])
    os.close(read_end)
