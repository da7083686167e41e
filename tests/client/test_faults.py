"""What the client does when the server is slow, broken or gone. The one here follows a script."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from tauserve_client import Decision, Unavailable

NO_AD = Decision(treat=False, arm="holdout")
DECISION = {"treat": True, "arm": "ad", "a_later_field": 1}
JOB = {"id": "1", "kind": "train", "status": "queued", "progress": 0}
JOB |= {"stage": None, "error": None, "result": None}
BUSY = {"code": "database_unavailable", "detail": "Try again."}


class Scripted(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.seen.append((self.client_address, self.headers.get("idempotency-key")))
        step = self.server.script.pop(0)
        if step == "hang up":
            self.close_connection = True
        elif step == "dribble":
            # Each byte is in time for a limit on one read.
            with suppress(OSError):
                for byte in b"HTTP/1.1 200 OK\r\nA-Long-Header: " + 20 * b"x":
                    self.wfile.write(bytes([byte]))
                    time.sleep(0.04)
            self.close_connection = True
        else:
            status, answer = step
            body = answer if isinstance(answer, bytes) else json.dumps(answer).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted(connect):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def following(*script):
            server.script, server.seen = list(script), []
            return connect(f"http://127.0.0.1:{server.server_port}", "key", retries=2), server.seen

        yield following
        server.shutdown()


def test_a_decision_is_tried_again_on_the_same_connection(scripted):
    client, seen = scripted((503, BUSY), (200, DECISION), (200, DECISION))
    assert [client.decide("m", user_id=1, deadline=20).arm for _ in range(2)] == ["ad", "ad"]
    assert (len(seen), len(set(seen))) == (3, 1)


def test_a_job_is_sent_again_under_one_idempotency_key(scripted):
    client, seen = scripted("hang up", (202, JOB), (202, JOB))
    assert [client.submit("/jobs").id for _ in range(2)] == ["1", "1"]
    first, repeat, other = (key for _, key in seen)
    assert first == repeat != other


@pytest.mark.parametrize("fault", ["hang up", (503, BUSY)])
def test_what_may_have_happened_is_not_sent_twice(scripted, fault):
    for action in (lambda c: c.roll_back("m"), lambda c: c.decide(policy="p", features={"a": 1})):
        client, seen = scripted(fault, (200, DECISION))
        with pytest.raises(Unavailable):
            action(client)
        assert len(seen) == 1


def test_the_deadline_holds_against_an_answer_that_dribbles(scripted):
    client, _ = scripted("dribble")
    started = time.monotonic()
    decision = client.decide("m", user_id=1, deadline=0.15, fallback=NO_AD)
    assert time.monotonic() - started < 1.5
    assert (decision.arm, decision.fell_back, decision.failure.code) == ("holdout", True, "timeout")
    assert not NO_AD.fell_back


@pytest.mark.parametrize(
    ("answer", "code"),
    [
        ((503, BUSY), "database_unavailable"),
        ((502, b"<html>Bad gateway"), "unexpected_answer"),
        ((200, b"<html>Please sign in"), "unexpected_answer"),
    ],
)
def test_a_broken_server_gives_the_fallback_with_the_cause(scripted, answer, code):
    client, seen = scripted(*[answer] * 9)
    assert client.decide("m", user_id=1, fallback=NO_AD).failure.code == code
    assert len(seen) <= 3


def test_with_no_fallback_a_server_that_is_gone_raises(connect):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = connect(f"http://127.0.0.1:{deaf.getsockname()[1]}", "key", retries=1)
        with pytest.raises(Unavailable, match="unreachable"):
            client.decide("m", user_id=1)
