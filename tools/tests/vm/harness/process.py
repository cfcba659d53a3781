# SPDX-License-Identifier: GPL-2.0
"""Child processes, and waiting for conditions."""

import contextlib
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from typing import ClassVar, Self


class Failure(AssertionError):
    """Something that a test relies on did not happen."""


def wait_until[T](condition: Callable[[], T | None], what: str, timeout: float = 20) -> T:
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while True:
        expired = time.monotonic() > deadline
        if result := condition():
            return result
        if expired:
            raise Failure(f"waited {timeout} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)


class Process:
    """A running command, in the caller's network namespace, with both outputs captured as one."""

    running: ClassVar[set["Process"]] = set()

    def __init__(
        self, *argv: object, env: Mapping[str, str] | None = None, stdin: str = ""
    ) -> None:
        self.argv = [str(word) for word in argv]
        self.status: int | None = None
        self._final_output = ""
        self._log = os.memfd_create("output")
        with tempfile.TemporaryFile(buffering=0) as source:
            source.write(stdin.encode())
            source.seek(0)
            self._child = subprocess.Popen(
                self.argv,
                stdin=source,
                stdout=self._log,
                stderr=self._log,
                env={**os.environ, **env} if env else None,
                start_new_session=True,
            )
        self.pid = self._child.pid
        self._exit = os.pidfd_open(self.pid)
        Process.running.add(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __str__(self) -> str:
        state = "still runs" if self.status is None else f"exited with {self.status}"
        return f"`{shlex.join(self.argv)}` {state}:\n{self.output[-4000:]}"

    @property
    def output(self) -> str:
        if self.status is not None:
            return self._final_output
        return os.pread(self._log, os.fstat(self._log).st_size, 0).decode(errors="replace")

    def ended(self, timeout: float = 0) -> bool:
        if self.status is None:
            exits = select.poll()
            exits.register(self._exit)
            if exits.poll(timeout * 1000):
                self._final_output = self.output
                self.status = self._child.wait()
                os.close(self._log)
                os.close(self._exit)
                Process.running.discard(self)
        return self.status is not None

    def wait(self, timeout: float = 60, check: bool = True) -> Self:
        if not self.ended(timeout):
            report = f"after {timeout} s, {self}"
            self.kill()
            raise Failure(report)
        if check and self.status != 0:
            raise Failure(str(self))
        return self

    def wait_for(self, condition: Callable[[], object], what: str, timeout: float = 30) -> None:
        """Waits for something that this process should bring about while it runs."""

        def reached() -> bool:
            ended = self.ended()
            if condition():
                return True
            if ended:
                raise Failure(f"while waiting for {what}, {self}")
            return False

        wait_until(reached, f"{what} from `{shlex.join(self.argv)}`", timeout)

    def wait_for_output(self, text: str, timeout: float = 30) -> None:
        """The program must flush its output: start it under `stdbuf -oL` if it does not."""
        self.wait_for(lambda: text in self.output, repr(text), timeout)

    def kill(self, number: int = signal.SIGKILL) -> None:
        if self.status is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, number)
            if not self.ended(30):
                Process.running.discard(self)
                raise Failure(f"after signal {number}, {self}")


def run(
    *argv: object,
    check: bool = True,
    timeout: float = 60,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> Process:
    """Runs a command to its end. No shell is involved."""
    return Process(*argv, env=env, stdin=stdin).wait(timeout, check)
