import logging
import signal

import pytest

from tfcap.process.global_state import isolate_logging
from tfcap.process.signals import defer_signals


def test_messages_are_printed_only_if_the_caller_has_no_handler(capsys, caplog, monkeypatch):
    log = logging.getLogger("tfcap.example")
    with isolate_logging():
        log.warning("handled by the caller")
        logging.getLogger("tensorflow").warning("hidden")
    assert (caplog.messages, capsys.readouterr().err) == (["handled by the caller"], "")

    monkeypatch.setattr(logging.root, "handlers", [])
    with isolate_logging():
        log.info("printed")
        logging.basicConfig()
    assert (capsys.readouterr().err, logging.root.handlers) == ("printed\n", [])


def test_sigint_is_deferred_without_the_command_line_handlers():
    events = []
    original = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), defer_signals():
            signal.raise_signal(signal.SIGINT)
            events.append("block finished")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        with defer_signals():
            events.append("not raised again")
    finally:
        signal.signal(signal.SIGINT, original)
    assert events == ["block finished", "not raised again"]
