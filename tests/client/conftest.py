import asyncio
import inspect

import pytest
from tauserve_client import AsyncClient, Client


class Awaited:
    """An `AsyncClient` that is called like a `Client`, so that one test covers both."""

    def __init__(self, *arguments, **options):
        self.runner, self.client = asyncio.Runner(), AsyncClient(*arguments, **options)

    def __getattr__(self, name):
        def call(*arguments, **options):
            pending = getattr(self.client, name)(*arguments, **options)
            assert inspect.iscoroutine(pending)
            return self.runner.run(pending)

        return call

    def close(self):
        self.aclose()
        self.runner.close()


@pytest.fixture(params=[Client, Awaited])
def connect(request):
    clients = []

    def connected(url, key, **options):
        clients.append(request.param(str(url), key, trust_env=False, **options))
        return clients[-1]

    yield connected
    for client in clients:
        client.close()
