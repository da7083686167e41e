"""A real server in a process of its own."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx

KEY = "a-key-for-tests"
COMMAND = str(Path(sys.executable).with_name("tauserve"))


class Server(httpx.Client):
    def __init__(self, folder, *options, **settings):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        super().__init__(
            base_url=f"http://127.0.0.1:{self.port}",
            headers={"Authorization": f"Bearer {KEY}"},
            timeout=600,
            trust_env=False,
        )
        self.folder, self.options = Path(folder), options
        self.log = self.folder / "log.txt"
        settings = {"data_dir": self.folder / "data", "admin_key": KEY} | settings
        self.environment = os.environ | {
            f"TAUSERVE_{k.upper()}": str(v) for k, v in settings.items()
        }

    def start(self):
        with self.log.open("a") as log:
            command = [COMMAND, "serve", "--port", str(self.port), *self.options]
            self.process = subprocess.Popen(command, env=self.environment, stdout=log, stderr=log)

        def ready():
            assert self.process.poll() is None, self.log.read_text()
            try:
                return self.get("/health/ready").is_success
            except httpx.TransportError:
                return False

        eventually(ready, 120)

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def __enter__(self):
        super().__enter__()
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        super().__exit__()

    def ok(self, method, path, **options):
        response = self.request(method, path, **options)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def upload(self, table):
        return self.ok("POST", "/datasets?filename=table.csv", content=table.write_csv())["id"]

    def finish(self, job):
        return self.ok("GET", f"/jobs/{job['id']}?wait=590")

    def run(self, path, **fields):
        job = self.finish(self.ok("POST", path, json=fields))
        assert job["status"] == "succeeded", job["error"]
        return job["result"]


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return result


def assert_problem(response, status, code, *mentions):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (problem["status"], problem["code"]) == (status, code), problem
    for mention in mentions:
        assert mention in problem["detail"]
