"""The Python client of a tauserve server.

with Client(url, key) as client:
    client.decide("spring", features={"age": 34}, price=1000, cost=100).treat
"""

from tauserve_client.answers import Decision, Effects, Job, Note, print_progress
from tauserve_client.clients import AsyncClient, Client
from tauserve_client.errors import JobFailed, Refused, TauserveError, Unavailable

__all__ = [
    "AsyncClient",
    "Client",
    "Decision",
    "Effects",
    "Job",
    "JobFailed",
    "Note",
    "Refused",
    "TauserveError",
    "Unavailable",
    "print_progress",
]
