"""A refused request, in the error format of OpenAI's API."""

from typing import Any

_TYPES = {401: "authentication_error", 429: "rate_limit_error", 500: "server_error"}


class RequestError(Exception):
    def __init__(self, message: str, param: str | None = None, *, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def too_long(message: str, param: str | None = None) -> RequestError:
    return RequestError(message, param, code="context_length_exceeded")
