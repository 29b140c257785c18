"""A middleware for `vllm serve`, whose own check of the key leaves out routes such as /invocations, which generates."""

import os
import secrets

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

_OPEN = ("/health", "/metrics")
_CHECKED_BY_VLLM = "/v1"  # in every release, and also against the keys in --api-key


class RequireKey:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._key = os.environb.get(b"VLLM_API_KEY")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_allowed = scope["type"] == "lifespan" or self._allows(scope)
        answer = self._app if is_allowed else JSONResponse({"error": "this route needs the key in VLLM_API_KEY"}, 401)
        await answer(scope, receive, send)

    def _allows(self, scope: Scope) -> bool:
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        if path in _OPEN or path.startswith(_CHECKED_BY_VLLM) or scope.get("method") == "OPTIONS":
            return True
        scheme, _, key = Headers(scope=scope).get("authorization", "").partition(" ")
        return bool(self._key and scheme.lower() == "bearer" and secrets.compare_digest(key.encode(), self._key))
