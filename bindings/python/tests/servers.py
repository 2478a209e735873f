"""gunicorn and uvicorn, for the tests to start and stop."""

import contextlib
import socket
import sys

from loopback import PATIENCE_SECONDS, reserve_port, running, wait_until

GUNICORN_SETTINGS = """
def post_worker_init(worker):
    worker.log.info("Application startup complete")
"""


@contextlib.contextmanager
def web_server(server, app, folder, *options, workers=1):
    """Serves `app` from `folder` once every worker is ready, and gives the port."""
    with reserve_port() as holder:
        port = holder.getsockname()[1]
        command = [sys.executable, "-m", server, "--workers", str(workers), *options, app]
        if server == "gunicorn":
            (folder / "gunicorn.conf.py").write_text(GUNICORN_SETTINGS)
            command += ["--bind", f"127.0.0.1:{port}", "--no-control-socket"]
        else:
            command += ["--port", str(port), "--no-access-log"]
            command += ["--timeout-worker-healthcheck", str(PATIENCE_SECONDS)]
        with running(command, folder / f"{server}.log", "Application startup complete", workers):
            wait_until(lambda: is_listening(port), f"{server} listens")
            yield port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
