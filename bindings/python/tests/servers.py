"""Real servers on loopback, for the tests to start and stop."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time

PATIENCE = 60


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def running(command, log, **options):
    with log.open("w") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, start_new_session=True, **options
        )
    try:
        yield process
    except BaseException:
        print(log.read_text(), file=sys.stderr)
        raise
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for_log(process, log, text, times=1):
    def is_there():
        assert process.poll() is None, log.read_text()
        return log.read_text().count(text) >= times

    wait_until(is_there, f"{log.name} says {text!r}")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Redis:
    def __init__(self, process, port):
        self.process, self.port = process, port
        self.url = f"redis://127.0.0.1:{port}"

    def command(self, *words):
        return subprocess.check_output(["redis-cli", "-p", str(self.port), *words], text=True)

    @contextlib.contextmanager
    def stopped(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def redis_server(folder, *settings):
    port = free_port()
    log = folder / f"redis-{port}.log"
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", "", *settings]
    with running(command, log, cwd=folder) as process:
        wait_for_log(process, log, "Ready to accept connections")
        yield Redis(process, port)


GUNICORN_SETTINGS = """
def post_worker_init(worker):
    worker.log.info("Application startup complete")
"""


@contextlib.contextmanager
def web_server(server, app, folder, *options, workers=1):
    """Serves `app` from `folder` once every worker is ready, and gives the port."""
    port, log = free_port(), folder / f"{server}.log"
    command = [sys.executable, "-m", server, "--workers", str(workers), *options, app]
    if server == "gunicorn":
        (folder / "gunicorn.conf.py").write_text(GUNICORN_SETTINGS)
        command += ["--bind", f"127.0.0.1:{port}", "--no-control-socket"]
    else:
        command += ["--port", str(port), "--no-access-log"]
        command += ["--timeout-worker-healthcheck", str(PATIENCE)]
    with running(command, log, cwd=folder) as process:
        wait_for_log(process, log, "Application startup complete", workers)
        wait_until(lambda: is_listening(port), f"{server} listens")
        yield port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
