"""Requests made from our own OpenAPI document get no 5xx, and no answer off its schema."""

import os
import subprocess
from pathlib import Path

from tests.server import COMMAND, KEY, Server
from tests.service.conftest import shop_spec, shop_table

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance"
CHECKS += ",response_schema_conformance"


def test_schemathesis_finds_nothing(tmp_path):
    examples = "300" if os.environ.get("HYPOTHESIS_PROFILE") == "long" else "10"
    with Server(tmp_path) as server:
        # The document's examples name these, so that some requests get past the first lookup.
        server.run("/jobs", **shop_spec(server.upload(shop_table(100)), "spring"))
        server.ok("PUT", "/users/42", json={"features": {"segment": "loyal", "age": 30}})
        command = [
            Path(COMMAND).with_name("schemathesis"),
            "run",
            f"{server.base_url}/openapi.json",
        ]
        command += [
            "--header",
            f"Authorization: Bearer {KEY}",
            "--checks",
            CHECKS,
            "--max-examples",
            examples,
        ]
        command += ["--seed", "0", "--phases", "examples,fuzzing", "--suppress-health-check", "all"]
        # `wait` may rightly hold a request until a job ends.
        command += ["--request-timeout", "120"]
        result = subprocess.run(
            command,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            env=os.environ | {"NO_PROXY": "127.0.0.1"},
        )
    assert result.returncode == 0, result.stdout[-6_000:]
