"""Who may use the API: the holders of the secret, and of browsers only the pages that we trust."""

import hmac
from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from delayed_fusion_gateway.errors import ApiError

API_PREFIX = "/v1/"
# A browser cannot give a WebSocket a header, so OpenAI's clients offer the key as a subprotocol.
_KEY_PROTOCOL = "openai-insecure-api-key."


class Access:
    """ASGI middleware. The page and the health check are open to all."""

    def __init__(self, app: ASGIApp, secret: str | None, origins: list[str]) -> None:
        self._app, self._secret, self._origins = app, secret, origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_guarded = scope.get("path", "").startswith(API_PREFIX)
        refusal = self._refusal(HTTPConnection(scope)) if is_guarded else None
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> ApiError | None:
        origin = request.headers.get("origin")
        if origin is not None and not self._trusts(origin.lower(), request):
            message = f"pages of {origin} may not use this server: its --allow-origin lets them"
            return ApiError(message, status=403, code="origin_not_allowed")
        if self._secret and not hmac.compare_digest(_key(request).encode(), self._secret.encode()):
            message = "give this server's secret as the API key"
            return ApiError(message, status=401, code="invalid_api_key")
        return None

    def _trusts(self, origin: str, request: HTTPConnection) -> bool:
        if origin in self._origins or "*" in self._origins:
            return True
        host = request.headers.get("host", "").lower()
        if origin.partition("://")[2] != host:
            return False
        # Any site can point its own name at this address, and so seem to be our page. It would
        # still lack the secret, and our certificate.
        return bool(self._secret) or request.scope["scheme"] in ("https", "wss") or _is_fixed(host)


def _is_fixed(host: str) -> bool:
    """Whether no DNS server has a say in where it leads."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or bool(ip_address(name))
    return False


def _key(request: HTTPConnection) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip()
    offered = (p for p in request.scope.get("subprotocols", ()) if p.startswith(_KEY_PROTOCOL))
    return unquote(next(offered, "").removeprefix(_KEY_PROTOCOL))
