"""How a router talks to S3, seen by a proxy of the test's own in front of the test's own server."""

import collections
import contextlib
import http.client
import http.server
import threading
from urllib.parse import urlsplit

import pytest

from farm.harness import PART, Farm, Puppet, identify

ERROR = b"<Error><Code>InternalError</Code></Error>"


class Forwarder(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = (self.command, self.path, self.headers["Range"])
        self.server.seen[request] += 1
        self.server.signatures.append(self.headers["Authorization"])
        failure = self.server.failure(request)
        status, etag, content = failure, None, ERROR
        if failure in (None, "lost"):
            with contextlib.closing(http.client.HTTPConnection(self.server.upstream, timeout=120)) as connection:
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                status, etag, content = reply.status, reply.getheader("ETag"), reply.read()
        self.close_connection = True
        if failure == "lost":
            return
        self.send_response(status)
        for name, value in (("Content-Length", len(content)), ("ETag", etag), ("Connection", "close")):
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_):
        pass


@pytest.fixture
def proxy(s3, monkeypatch):
    """Its `failure` gives a request a status to answer with, or "lost" for no answer, or None."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as server:
        server.upstream, server.failure = urlsplit(s3.endpoint).netloc, lambda request: None
        server.seen, server.signatures = collections.Counter(), []
        monkeypatch.setitem(s3.environment, "AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def farm(postgres, s3, proxy, tmp_path):
    with contextlib.closing(Farm(tmp_path, postgres, s3)) as made:
        yield made


@pytest.mark.parametrize("failure", [500, 503, "lost"])
def test_each_request_that_fails_once_is_repeated_alone(farm, proxy, failure):
    proxy.failure = lambda request: failure if proxy.seen[request] == 1 else None
    farm.start_router()
    farm.admin.upload(bytes(PART) + b"the second part")
    reads = [count for (method, _, _), count in proxy.seen.items() if method == "GET"]
    assert reads == [2] * 5


def test_an_error_inside_a_success_counts_only_when_it_is_no_users_file(farm, proxy):
    proxy.failure = lambda request: 200 if request[0] == "POST" and proxy.seen[request] == 1 else None
    farm.start_router()
    farm.admin.upload(bytes(PART + 1))
    proxy.seen.clear()
    farm.admin.submit(ERROR)
    held = Puppet(farm.key()).claim()
    assert held.api.raw("GET", f"{held.route}/inputs/{identify(ERROR)['sha256']}") == (200, ERROR)
    assert set(proxy.seen.values()) == {1}


@pytest.mark.parametrize(("failure", "status", "tries"), [(500, 503, 6), (403, 500, 1), (507, 507, 1)])
def test_a_failure_that_lasts_is_reported(farm, proxy, failure, status, tries):
    farm.start_router()
    proxy.seen.clear()
    proxy.failure = lambda request: failure
    path = f"/v1/files/{identify(b'file')['sha256']}?size=4"
    assert f"status {failure}" in farm.admin.refusal(status, "PUT", path, b"file")
    assert list(proxy.seen.values()) == [tries]


@pytest.mark.parametrize(
    ("variables", "region"),
    [
        ({}, "us-east-1"),
        ({"AWS_DEFAULT_REGION": "eu-west-1"}, "eu-west-1"),
        ({"AWS_DEFAULT_REGION": "eu-west-1", "AWS_REGION": "eu-north-1"}, "eu-north-1"),
    ],
)
def test_the_region_comes_from_either_of_its_variables(farm, proxy, variables, region):
    farm.environment |= {"AWS_REGION": "", "AWS_DEFAULT_REGION": ""} | variables
    farm.start_router()
    assert f"/{region}/s3/aws4_request" in proxy.signatures[0]
