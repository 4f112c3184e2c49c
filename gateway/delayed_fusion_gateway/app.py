"""The routes, and what every answer has in common."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp

from delayed_fusion_client import Connection
from delayed_fusion_gateway.access import Access
from delayed_fusion_gateway.documents import documents
from delayed_fusion_gateway.errors import REFUSALS, ApiError, as_api_error
from delayed_fusion_gateway.formats import Json
from delayed_fusion_gateway.places import Places
from delayed_fusion_gateway.policy import Policy
from delayed_fusion_gateway.realtime.connection import realtime
from delayed_fusion_gateway.uploads import Uploads
from delayed_fusion_gateway.upstream import Upstream

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; media-src blob:; img-src 'self' data:; base-uri 'none';"
        " form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


def create_app(server: Connection, policy: Policy, places: Places) -> ASGIApp:
    """Clients need the secret that `server` has, if it has one."""
    upstream, origins = Upstream(server), policy.allow_origin or []
    uploads = Uploads(upstream, places, policy.max_upload_megabytes * 2**20)
    started = int(time.time())

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await upstream.close()

    async def model() -> Json:
        status = await upstream.status()
        ours = {"languages": status.languages, "llm": status.llm}
        common = {"object": "model", "created": started, "owned_by": "delayed-fusion"}
        return {"id": status.asr, **common, **ours}

    async def list_models(_: Request) -> Response:
        return JSONResponse({"object": "list", "data": [await model()]})

    async def get_model(_: Request) -> Response:
        return JSONResponse(await model())

    async def health(_: Request) -> Response:
        await upstream.status()
        return JSONResponse({"status": "ok"})

    routes = [
        Route("/v1/audio/transcriptions", uploads, methods=["POST"]),
        WebSocketRoute("/v1/realtime", partial(realtime, upstream, places)),
        Route("/v1/models", list_models),
        Route("/v1/models/{name:path}", get_model),
        Route("/v1/documents", partial(documents, places), methods=["POST"]),
        Route("/health", health),
        Route("/", partial(_page_file, _PAGE / "index.html")),
        *(Route(f"/{path.name}", partial(_page_file, path)) for path in _PAGE.iterdir()),
    ]
    middleware = [Middleware(Access, server.secret, origins)]
    if origins:
        shared = ["Retry-After"]
        cors = Middleware(CORSMiddleware, origins, ["GET", "POST"], ["*"], expose_headers=shared)
        middleware.insert(0, cors)
    failures = *REFUSALS, HTTPException, ClientDisconnect, Exception
    handlers = dict.fromkeys(failures, _failure)
    return Starlette(False, routes, middleware, handlers, lifespan)


async def _page_file(path: Path, _: Request) -> Response:
    return FileResponse(path, headers=_PAGE_HEADERS)


async def _failure(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path}"
        return ApiError(message, status=error.status_code, code="unknown_url").response()
    if isinstance(error, REFUSALS):
        return as_api_error(error).response()
    return ApiError("the gateway failed", status=500, code="gateway_failed").response()
