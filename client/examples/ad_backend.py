"""An ad backend that asks tauserve about each visitor, and keeps answering when it cannot.

With `make demo` running:

    TAUSERVE_KEY=$(cat tauserve-data/admin.key) python client/examples/ad_backend.py
    curl "localhost:8080/?user=42&age=28&plan=free&visits=2"
"""

import json
import logging
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tauserve_client import Client, Decision, Refused

POLICY = os.environ.get("POLICY", "demo-ads")
NO_AD = Decision(treat=False, arm="holdout")
# One client for the whole process: it keeps its connections.
tauserve = Client(
    os.environ.get("TAUSERVE_URL", "http://127.0.0.1:8000"), os.environ["TAUSERVE_KEY"]
)


def slot_for(visit: dict[str, str]) -> dict[str, object]:
    decision = tauserve.decide(
        policy=POLICY,
        user_id=visit["user"],
        features={"age": int(visit["age"]), "plan": visit["plan"], "visits": int(visit["visits"])},
        deadline=0.05,
        fallback=NO_AD,
    )
    if decision.fell_back:
        logging.warning("showing no ad: %s", decision.failure)
    return {"show_ad": decision.treat, "decision_id": decision.decision_id}


class Visits(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        try:
            status, answer = 200, slot_for(dict(parse_qsl(urlsplit(self.path).query)))
        except (KeyError, ValueError, Refused) as error:
            status, answer = 400, {"error": repr(error)}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


with ThreadingHTTPServer(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Visits) as server:
    print(f"Serving on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
