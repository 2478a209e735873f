"""Real nginx on loopback, in a folder of its own."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from string import Template

from loopback import PATIENCE_SECONDS, reserve_port, wait_until

ROOT = Path(__file__).resolve().parents[3]
NGINX = os.environ.get("NGINX_BINARY", "/usr/sbin/nginx")
MODULE = os.environ.get("NGINX_MODULE", ROOT / "target/nginx/ngx_http_spile_module.so")
COMMAND = os.environ.get("SPILE_COMMAND", ROOT / "target/release/spile")


class Placeholders(Template):
    """`%port` and the like, since nginx has a use for both `$` and braces."""

    delimiter = "%"


FRAME = """\
load_module %module;
worker_processes %workers;
pid nginx.pid;
error_log error.log info;
%main
events {}
http {
client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
uwsgi_temp_path uwsgi; scgi_temp_path scgi;
root %folder/html;
%http
server {
listen 127.0.0.1:%port %listen;
%server
}
}
"""


def read_process(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except FileNotFoundError, ProcessLookupError:
        return ""


def process_stat(pid):
    """The fields after the name: the state, the parent, and as the twentieth the start time."""
    return read_process(pid, "stat").rpartition(") ")[2].split()


def is_running(pid):
    return process_stat(pid)[:1] not in ([], ["Z"], ["X"])


def children(pid):
    everyone = map(int, filter(str.isdigit, os.listdir("/proc")))
    return {each for each in everyone if process_stat(each)[1:2] == [str(pid)] and is_running(each)}


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Connection:
    """Sends requests byte for byte as they are given."""

    def __init__(self, port, source="127.0.0.1"):
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS, (source, 0))
        self.method = "GET"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def claim_peer(self, address):
        family, ours = ("TCP6", "::1") if ":" in address else ("TCP4", "127.0.0.1")
        self.socket.sendall(f"PROXY {family} {address} {ours} 4000 80\r\n".encode())

    def send(self, path="/", headers=(), method="GET", body=b""):
        lines = list(headers.items() if isinstance(headers, dict) else headers)
        if not any(name.lower() == "host" for name, _ in lines):
            lines.append(("Host", "localhost"))
        if body:
            lines.append(("Content-Length", len(body)))
        head = "".join(f"{name}: {value}\r\n" for name, value in lines)
        self.method = method
        self.socket.sendall(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
        return self

    def receive(self):
        with http.client.HTTPResponse(self.socket, method=self.method) as response:
            response.begin()
            return Response(response.status, response.headers, response.read())


class Nginx:
    def __init__(self):
        # Workers give up root, so they could not read one of pytest's folders.
        self.folder = Path(tempfile.mkdtemp(prefix="spile-nginx-"))
        self.folder.chmod(0o755)
        (self.folder / "html").mkdir()
        self.write("html/index.html", "welcome")
        self.holder = reserve_port()
        self.port = self.holder.getsockname()[1]
        self.masters = []
        self.expected_alerts = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.stop()
            log = self.log()
        finally:
            self.holder.close()
            shutil.rmtree(self.folder)
        alerts = re.findall(r".*\[(?:emerg|alert|crit)\].*", log)
        if self.expected_alerts:
            alerts = [line for line in alerts if not re.search(self.expected_alerts, line)]
        assert alerts == []

    def write(self, name, text):
        draft = self.folder / "draft"
        draft.write_text(text)
        draft.chmod(0o644)
        return draft.rename(self.folder / name)

    def configure(self, http="", server="", *, main="", workers=4, listen="reuseport"):
        """With `reuseport`, each new connection goes to a worker at random."""
        if "access_log" not in http:
            http = "access_log off; " + http
        parts = {"http": http, "server": server, "main": main, "listen": listen}
        text = Placeholders(FRAME).safe_substitute(parts, module=MODULE, workers=workers)
        self.write(
            "nginx.conf",
            Placeholders(text).safe_substitute(port=self.port, folder=self.folder),
        )
        self.worker_count = workers
        return self

    def run(self, *options):
        command = [
            NGINX,
            "-p",
            f"{self.folder}/",
            "-c",
            "nginx.conf",
            "-e",
            "error.log",
            *options,
        ]
        return subprocess.run(
            command,
            capture_output=True,
            text=True,
            check=False,
            timeout=PATIENCE_SECONDS,
        )

    def start(self, *sections, **options):
        if sections:
            self.configure(*sections, **options)
        started = self.run()
        assert started.returncode == 0, started.stderr
        self.await_master()
        return self

    def await_master(self):
        def new_master():
            with contextlib.suppress(FileNotFoundError, ValueError):
                pid = int((self.folder / "nginx.pid").read_text())
                return pid not in self.masters and pid

        self.masters.append(wait_until(new_master))
        wait_until(lambda: len(self.workers()) == self.worker_count)

    def workers(self):
        """Those that take new connections."""
        return {
            pid
            for pid in children(self.masters[-1])
            if read_process(pid, "cmdline").rstrip("\0 ") == "nginx: worker process"
        }

    def reload(self, *sections, **options):
        if sections:
            self.configure(*sections, **options)
        old = self.workers()
        os.kill(self.masters[-1], signal.SIGHUP)
        wait_until(lambda: not (new := self.workers()) & old and len(new) == self.worker_count)

    def upgrade(self):
        old = self.masters[-1]
        os.kill(old, signal.SIGUSR2)
        self.await_master()
        os.kill(old, signal.SIGQUIT)
        wait_until(lambda: not is_running(old))

    def stop(self, how=signal.SIGTERM):
        for pid in filter(is_running, self.masters):
            # One that was already shutting down can go at any moment.
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, how)
        wait_until(lambda: not any(map(is_running, self.masters)))

    def quit(self):
        """Stops gracefully, which a leaked timer would hold up and a leaked request would log."""
        self.stop(signal.SIGQUIT)

    def log(self, name="error.log"):
        path = self.folder / name
        return path.read_text(errors="replace") if path.exists() else ""

    def await_lines(self, text, count=1, name="error.log"):
        def lines():
            found = [line for line in self.log(name).splitlines() if text in line]
            return found if len(found) >= count else None

        return wait_until(lines)

    def connect(self, source="127.0.0.1"):
        return Connection(self.port, source)

    def request(self, path="/", headers=(), *, source="127.0.0.1", peer=None, **details):
        with self.connect(source) as connection:
            if peer:
                connection.claim_peer(peer)
            return connection.send(path, headers, **details).receive()

    def statuses(self, count, *request, **details):
        return [self.request(*request, **details).status for _ in range(count)]

    def grants(self, *request, **details):
        """How many requests pass before one is refused."""
        for passed in range(100):
            status = self.request(*request, **details).status
            if status != 200:
                assert status == 429
                return passed
        raise AssertionError("nothing was refused")

    def remaining(self, *request, **details):
        return int(self.request(*request, **details).headers["X-RateLimit-Remaining"])
