"""Runs tfcap in cheap processes: forks of a server that has imported TensorFlow.

`python -m tests.forks` is that server. It starts none of TensorFlow's threads itself.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from typing import NamedTuple

WRITE_EVENTS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "fcntl.flock"}
PRELOADED = [
    "tensorflow_text",
    "tfcap.training.loop",
    "tfcap.workflows.preparation",
    "tfcap.workflows.pipeline",
    "tfcap.export.versions",
]


class ProcessResult(NamedTuple):
    status: int  # negative if a signal killed it
    out: str
    err: str


class ForkServer:
    def __enter__(self):
        self.server = subprocess.Popen(
            [sys.executable, "-m", __name__],
            cwd=Path(__file__).parents[1],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        return self

    def __exit__(self, *_):
        self.server.communicate()

    def run(self, *arguments, **kill):
        return self.run_together([arguments], **kill)[0]

    def run_together(self, commands, after_seconds=None, at_change=None, within=None):
        """SIGKILL comes after a time, or just before the nth change to a file.

        `within` names a part of the paths that starts the count, or the clock.
        """
        kill = {"after_seconds": after_seconds, "at_change": at_change, "within": within}
        request = [[list(map(str, command)) for command in commands], dict(os.environ), kill]
        print(json.dumps(request), file=self.server.stdin, flush=True)
        return [ProcessResult(*result) for result in json.loads(self.server.stdout.readline())]


def schedule_kill(after_seconds, at_change, within):
    changes = []

    def kill_self():
        os.kill(os.getpid(), signal.SIGKILL)

    def count_change(event, arguments):
        is_change = event in WRITE_EVENTS or (event == "open" and arguments[2] & os.O_WRONLY)
        if is_change and (changes or (within or "") in str(arguments)):
            changes.append(event)
            if len(changes) == at_change:
                kill_self()
            if len(changes) == 1 and after_seconds is not None:
                threading.Timer(after_seconds, kill_self).start()

    sys.addaudithook(count_change)


def start_child(command, environment, kill):
    from tfcap.cli.main import main

    streams = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
    if pid := os.fork():
        return pid, streams
    status = 99
    try:
        for descriptor, stream in enumerate(streams, 1):
            os.dup2(stream.fileno(), descriptor)
        os.environ.update(environment)
        schedule_kill(**kill)
        status = main(command)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(status)


def wait_for_child(pid, streams):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with streams[0] as out, streams[1] as err:
        out.seek(0), err.seek(0)
        return status, out.read(), err.read()


if __name__ == "__main__":
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", KERAS_BACKEND="tensorflow")
    sys.dont_write_bytecode = True
    for module in PRELOADED:
        importlib.import_module(module)
    for line in sys.stdin:
        commands, environment, kill = json.loads(line)
        children = [start_child(command, environment, kill) for command in commands]
        print(json.dumps([wait_for_child(*child) for child in children]), flush=True)
