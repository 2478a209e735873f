"""Real servers on loopback, for every test and benchmark that is written in Python."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

PATIENCE_SECONDS = int(os.environ.get("PATIENCE_SECONDS", "60"))


def wait_until(condition, what="the condition holds"):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01)
    return result


def reserve_port():
    """A socket that keeps others off its port, while a server can still listen there."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


@contextlib.contextmanager
def running(command, log, ready, times=1):
    """Runs a server in its log's folder, and gives it once the log has said `ready`."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=log.parent, start_new_session=True
        )

    def is_ready():
        assert process.poll() is None
        return log.read_text().count(ready) >= times

    try:
        wait_until(is_ready, f"{log.name} says {ready!r}")
        yield process
    except BaseException:
        print(log.read_text(), file=sys.stderr)
        raise
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def frozen(child):
    """The process keeps its connections, and answers none of them."""
    child.send_signal(signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)
    try:
        yield
    finally:
        child.send_signal(signal.SIGCONT)


class Redis:
    """A server that keeps its port when it is stopped and started again."""

    def __init__(self, folder, *settings):
        self.folder, self.settings = folder, settings
        self.holder = reserve_port()
        self.port = self.holder.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.life = contextlib.ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *failure):
        with self.holder:
            self.life.__exit__(*failure)

    def start(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        log = self.folder / f"redis-{self.port}.log"
        server = running([*command, *self.settings], log, "Ready to accept connections")
        self.process = self.life.enter_context(server)

    def stop(self):
        self.life.close()

    def command(self, *words):
        command = ["redis-cli", "-h", "127.0.0.1", "-p", str(self.port), *words]
        return subprocess.check_output(command, text=True).strip()

    def frozen(self):
        return frozen(self.process)
