"""A browser's session: a signed cookie that stands for a key.

The server stores nothing, so every worker honours it. It names the key by its hash and is good only
while that key is, so revoking the key ends it.
"""

import hashlib
import hmac
import time
from collections.abc import Mapping
from functools import cached_property

from starlette.requests import cookie_parser

from service.errors import Problem

COOKIE = "tauserve_session"
SESSION_SECONDS = 12 * 3_600
Headers = Mapping[bytes, bytes]


class SessionSigner:
    def __init__(self, admin_key: str) -> None:
        self._admin_key = admin_key

    @cached_property
    def _secret(self) -> bytes:
        """From the admin key, which all workers share and the database does not hold.

        A person may have chosen that key, so guessing it from a viewer's cookie is made slow.
        """
        return hashlib.scrypt(self._admin_key.encode(), salt=COOKIE.encode(), n=2**14, r=8, p=1)

    def _signature(self, claim: str) -> str:
        return hmac.new(self._secret, claim.encode(), "sha256").hexdigest()

    def issue(self, key_digest: str) -> str:
        claim = f"{key_digest}.{int(time.time()) + SESSION_SECONDS}"
        return f"{claim}.{self._signature(claim)}"

    def key_digest(self, cookie: str) -> str | None:
        """None if the cookie is forged or has expired."""
        claim, _, signature = cookie.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(claim).encode()):
            return None
        key_digest, _, expires = claim.partition(".")
        return key_digest if time.time() < int(expires) else None


def session_cookie(headers: Headers) -> str | None:
    return cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE)


def refuse_cross_site(headers: Headers) -> None:
    """SameSite alone would let in a neighbouring subdomain, or another port of the same host."""
    if (site := headers.get(b"sec-fetch-site")) is not None:
        ours = site in (b"same-origin", b"none")
    else:
        # Browsers send that header only over TLS and to localhost.
        host = headers.get(b"host")
        ours = host is not None and headers.get(b"origin", b"").partition(b"://")[2] == host
    if not ours:
        raise Problem(
            403,
            "cross_site_request",
            "A session may act only from this server's own pages. From elsewhere, send a key.",
        )
