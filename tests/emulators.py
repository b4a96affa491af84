"""Object stores and a Dataflow endpoint on loopback, and a proxy that makes them as strict as the real ones."""

import http.client
import json
import re
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs

from processes import wait_for

ACCESS_KEY, SECRET_KEY = "AKIAOFTHETESTS", "never-in-a-job"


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
    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_address[1]

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Proxy(Server):
    """Stands before an emulator, and refuses what the real store would and the emulator does not.

    S3 knows one key. Anyone may read the bucket `public`, and `paid` is a requester-pays bucket.
    Once `flaky`, it refuses some requests of each method with a 503, and drops the first long download halfway.
    """

    def __init__(self, scheme, upstream):
        super().__init__()
        self.scheme, self.upstream, self.flaky = scheme, upstream, False
        self.seen, self.refused, self.dropped = {}, [], 0
        self.log = []  # each request's method and path, and the size of its answer
        self.before = lambda request: None
        self.fails = lambda request: False  # after the store has done what was asked
        self.listable = ""  # on S3, what a listing's prefix must begin with; None allows no listing
        self._completed = set()
        self._one_at_a_time = threading.Lock()

    def refusal(self, request):
        if self.scheme == "gs":
            if "/b/paid/" in request.path and "userProject=" not in request.path:
                message = "Bucket is a requester pays bucket but no user project provided."
                return 400, json.dumps({"error": {"code": 400, "message": message}}).encode()
            return None
        bucket, signature = re.split("[/?]", request.path)[1], request.headers.get("Authorization")
        if signature and f"Credential={ACCESS_KEY}/" not in signature:
            return 403, b"<Error><Code>InvalidAccessKeyId</Code><Message>No such key.</Message></Error>"
        unpaid = bucket == "paid" and request.headers.get("x-amz-request-payer") != "requester"
        query = parse_qs(request.path.partition("?")[2])
        unlisted = "list-type" in query and not self._may_list(query.get("prefix", [""])[0])
        if unpaid or unlisted or (not signature and (bucket != "public" or request.command not in ("GET", "HEAD"))):
            return 403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        return None

    def _may_list(self, prefix):
        return self.listable is not None and prefix.startswith(self.listable)

    def answer(self, request, body):
        self.before(request)
        with self._one_at_a_time:
            status, data, *rest = self._answer(request, body)
            if self.fails(request):
                status, data, rest = 503, b"", []
            self.log.append((request.command, request.path, len(data)))
        request.reply(status, data, *rest)

    def _answer(self, request, body):
        number = self.seen[request.command] = self.seen.get(request.command, 0) + self.flaky
        if self.flaky and number in (2, 9):
            self.refused.append(request.command)
            return 503, b""
        if refusal := self.refusal(request):
            return refusal
        if request.command == "POST" and (upload := re.search("uploadId=([^&]+)", request.path)):
            if upload[1] in self._completed:  # moto would complete it again
                return 404, b"<Error><Code>NoSuchUpload</Code><Message>No such upload.</Message></Error>"
            self._completed.add(upload[1])
        sent = {k: v for k, v in request.headers.items() if k != "Expect"}
        if self.scheme == "s3":  # moto has a rule of its own for strangers
            sent.setdefault("Authorization", f"AWS4-HMAC-SHA256 Credential={ACCESS_KEY}/20260101/us-east-1/s3/")
        with closing(http.client.HTTPConnection("127.0.0.1", self.upstream)) as connection:
            connection.request(request.command, request.path, body, sent)
            response = connection.getresponse()
            data = response.read()
        if response.status == 404 and self.listable != "":  # S3 hides what is missing from whoever may not list it
            return 403, b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
        if response.status == 206 and not data:
            return 416, b"The requested range cannot be satisfied."
        headers = {
            k.title(): v for k, v in response.getheaders() if k.lower() not in ("transfer-encoding", "connection")
        }
        if "Location" in headers:
            headers["Location"] = headers["Location"].replace(str(self.upstream), str(self.port))
        if b"mediaLink" in data:  # or downloads would go around this proxy
            data = data.replace(b":%d/" % self.upstream, b":%d/" % self.port)
            headers["Content-Length"] = len(data)
        cut = self.flaky and not self.dropped and response.status == 206 and len(data) > 5000
        self.dropped += cut
        return response.status, data, headers, cut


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
