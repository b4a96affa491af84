"""Object stores and a Dataflow endpoint on loopback, and a proxy that misbehaves."""

import http.client
import json
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from processes import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def emulator(scheme, folder):
    port, tools = free_port(), Path(sys.executable).parent
    command = {
        "gs": [
            tools / "gcp-storage-emulator",
            "start",
            "--host=127.0.0.1",
            f"--port={port}",
            "--in-memory",
            "--default-bucket=bucket",
        ],
        "s3": [tools / "moto_server", "-H", "127.0.0.1", "-p", str(port)],
    }[scheme]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: is_listening(port))
        yield port
    finally:
        process.kill()
        process.wait()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def serve(self):
        self.server.answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))

    do_GET = do_POST = do_PUT = do_DELETE = do_HEAD = do_PATCH = serve

    def reply(self, status, body=b"", headers=None, cut=False):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)


class Server(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_address[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class FlakyProxy(Server):
    """Once `flaky`, it refuses some requests of each method with a 503, and drops the first long download halfway."""

    def __init__(self, upstream):
        super().__init__()
        self.upstream, self.flaky = upstream, False
        self.seen, self.refused, self.dropped = {}, [], 0

    def answer(self, request, body):
        number = self.seen[request.command] = self.seen.get(request.command, 0) + self.flaky
        if self.flaky and number in (2, 9):
            self.refused.append(request.command)
            return request.reply(503)
        connection = http.client.HTTPConnection("127.0.0.1", self.upstream)
        connection.request(
            request.command, request.path, body, {k: v for k, v in request.headers.items() if k != "Expect"}
        )
        response = connection.getresponse()
        data = response.read()
        headers = {
            k.title(): v for k, v in response.getheaders() if k.lower() not in ("transfer-encoding", "connection")
        }
        if "Location" in headers:
            headers["Location"] = headers["Location"].replace(str(self.upstream), str(self.port))
        if b"mediaLink" in data:  # or downloads would go around this proxy
            data = data.replace(b":%d/" % self.upstream, b":%d/" % self.port)
            headers["Content-Length"] = len(data)
        cut = (
            self.flaky and not self.dropped and request.command == "GET" and len(data) > 5000 and "part" in request.path
        )
        self.dropped += cut
        return request.reply(response.status, data, headers, cut)


class FakeDataflow(Server):
    """Accepts a job, calls `work` with it, and reports how that went."""

    def __init__(self, work):
        super().__init__()
        self.work, self.error, self.counters = work, None, {}

    def answer(self, request, body):
        path, answer = request.path.partition("?")[0], {}
        if request.command == "POST":
            self.error = self.work(json.loads(body))
            answer = {"id": "j1", "currentState": "JOB_STATE_RUNNING"}
        elif path.endswith("/j1"):
            answer = {"id": "j1", "currentState": "JOB_STATE_FAILED" if self.error else "JOB_STATE_DONE"}
        elif path.endswith("/messages") and self.error:
            message = {
                "id": "m",
                "time": "2026-01-01T00:00:00Z",
                "messageText": self.error,
                "messageImportance": "JOB_MESSAGE_ERROR",
            }
            answer = {"jobMessages": [message]}
        elif path.endswith("/metrics"):
            # The service reports each counter twice, as tentative and as committed.
            contexts = [{"namespace": "tfrebuild", "step": "Survey", **more} for more in ({}, {"tentative": "true"})]
            answer = {
                "metrics": [
                    {"name": {"origin": "user", "name": n, "context": context}, "scalar": v}
                    for n, v in self.counters.items()
                    for context in contexts
                ]
            }
        request.reply(200, json.dumps(answer).encode(), {"Content-Type": "application/json"})
