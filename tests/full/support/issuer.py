"""OpenID providers on loopback: one that says whatever a test tells it, and an independent one."""

import base64
import hashlib
import json
import secrets
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from joserfc import jwt
from joserfc.jwk import RSAKey

from support.http import status_of
from support.processes import LOOPBACK, Argument, Daemon, free_ports
from support.tools import TOOLS

CLIENT_ID = "testlake"


def base64url(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def new_key(kid: str) -> RSAKey:
    return RSAKey.generate_key(2048, {"kid": kid, "use": "sig", "alg": "RS256"})


class Issuer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.key = new_key("first")
        # A CI system's issuer, such as GitHub's, has neither.
        self.endpoints = ["authorization", "token"]
        self.is_down = False
        self.key_fetches = 0
        # For each code that is not yet spent, its PKCE challenge and its ID token.
        self.codes: dict[str, tuple[str, str]] = {}

    def token(self, key: RSAKey | None = None, **claims: object) -> str:
        """A valid ID token, but for what the arguments change. A claim of None is left out."""
        key, now = key or self.key, int(time.time())
        usual = {"iss": self.url, "aud": CLIENT_ID, "sub": "someone", "iat": now, "exp": now + 900}
        given = {name: value for name, value in {**usual, **claims}.items() if value is not None}
        return jwt.encode({"alg": "RS256", "kid": key.kid}, given, key)

    def approve(self, asked: Mapping[str, str], **claims: Any) -> str:
        """The code for a request to the authorization endpoint."""
        assert (asked["response_type"], asked["code_challenge_method"]) == ("code", "S256")
        code = secrets.token_hex(8)
        self.codes[code] = (
            asked["code_challenge"],
            self.token(**{"nonce": asked["nonce"], **claims}),
        )
        return code


class Handler(BaseHTTPRequestHandler):
    server: Issuer

    def answer(self, status: int, document: object) -> None:
        body = json.dumps(document).encode()
        self.send_response(503 if self.server.is_down else status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        issuer = self.server
        if urlsplit(self.path).path == "/keys":
            issuer.key_fetches += 1
            return self.answer(200, {"keys": [issuer.key.as_dict(private=False)]})
        discovery = {
            "issuer": issuer.url,
            "jwks_uri": f"{issuer.url}/keys",
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        }
        endpoints = {f"{name}_endpoint": f"{issuer.url}/{name}" for name in issuer.endpoints}
        return self.answer(200, discovery | endpoints)

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers["content-length"])).decode()))
        challenge, token = self.server.codes.pop(form["code"], ("", ""))
        if base64url(hashlib.sha256(form["code_verifier"].encode()).digest()) != challenge:
            return self.answer(400, {"error": "invalid_grant"})
        return self.answer(200, {"access_token": "x", "token_type": "Bearer", "id_token": token})

    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def running_issuer() -> Iterator[Issuer]:
    with Issuer() as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        try:
            yield issuer
        finally:
            issuer.shutdown()


@contextmanager
def running_provider(folder: Path, *people: Mapping[str, object]) -> Iterator[str]:
    """oidc-provider-mock, which is built on Authlib. Gives its issuer URL."""
    (port,) = free_ports(1)
    command: list[Argument] = [
        TOOLS / "full/programs/bin/oidc-provider-mock",
        *("--host", LOOPBACK, "--port", str(port), "--require-nonce", "true"),
        *(f"--user-claims={json.dumps(person)}" for person in people),
    ]
    with Daemon(command, folder / "provider.log") as daemon:
        daemon.wait_until(lambda: status_of(f"http://{LOOPBACK}:{port}/jwks") == 200, "its keys")
        # To a browser this is another site than 127.0.0.1, as a real provider is.
        yield f"http://localhost:{port}"
