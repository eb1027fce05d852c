import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest


@pytest.fixture
def mount():
    """Mounts in a private namespace, and returns a path through which this process sees it."""

    def mount_directory(options, directory):
        script = f'mount {options} "$0" && echo $$ && cat'
        command = ["sh", "-c", 'unshare -Urm sh -c "$0" "$1"', script, directory]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = stack.enter_context(subprocess.Popen(command, **pipes))
        if not (pid := process.stdout.readline().strip()):
            pytest.skip("this system lets no user mount a file system")
        return Path(f"/proc/{pid}/root{directory}")

    with ExitStack() as stack:
        yield mount_directory
