"""The command in a process of its own, for tests that signal it or limit it."""

import resource
import signal
import subprocess
import sys
import time

COMMAND = [sys.executable, "-m", "tfrebuild"]


def start(*arguments, limits=None):
    def prepare():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for its background jobs
        for name, amount in (limits or {}).items():
            resource.setrlimit(name, (amount, amount))

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, preexec_fn=prepare, **pipes)


def finish(process, status=0, timeout=300):
    out, err = process.communicate(timeout=timeout)
    assert process.returncode == status, err
    return out + err


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)
