"""Who may ask the server, and how much."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence
from urllib.parse import unquote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 2**20
_TOO_LARGE = f"The body is past the limit of {MAX_BODY:,} bytes. Send it in parts."
_HEADERS = {
    "content-security-policy": "default-src 'self'; img-src data:; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def is_loopback(host: str) -> bool:
    """Say whether only this machine can reach a host."""
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _name_in(authority: str) -> str:
    """Return the host in `host:port`, or nothing if that is malformed."""
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", authority.lower())
    return (match[1] or match[2]) if match else ""


class Guard:
    """Stands before an application, and turns away what another site or a stranger may have sent.

    A web page can point its own name at this machine, which the `Host` then shows, or have the
    browser post here, which the `Origin` shows.
    """

    def __init__(self, app: ASGIApp, host: str, allowed: Sequence[str], token: str | None) -> None:
        self._app = app
        self._token = token
        self._is_public = not is_loopback(host)
        self._proxies = set(map(_name_in, allowed)) - {""}
        own = {host.lower(), socket.gethostname().lower()} if self._is_public else set()
        self._names = (self._proxies | own) - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        received = 0

        async def receive_some() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > MAX_BODY:
                raise HTTPException(413, _TOO_LARGE)
            return message

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        # A command's flags have hyphens, so parameters may too.
        scope["query_string"] = re.sub(
            rb"(?:^|&)[^=&]*", lambda key: key[0].replace(b"-", b"_"), scope["query_string"]
        )
        answer = self._own_reply(Request(scope)) or self._app
        await answer(scope, receive_some, send_guarded)
        return None

    def _own_reply(self, request: Request) -> Response | None:
        headers = request.headers
        host = headers.get("host", "")
        name = _name_in(host)
        if not (is_loopback(name) or name in self._names or (self._is_public and _address(name))):
            return _refusal(
                403, f"The Host {host!r} is foreign. To use it, serve with `allow_host`."
            )
        if request.method not in ("GET", "HEAD") and (origin := headers.get("origin")) is not None:
            authority = origin.partition("://")[2]
            if authority.lower() != host.lower() and _name_in(authority) not in self._proxies:
                return _refusal(
                    403, f"The Origin {origin!r} is foreign. Post from the server's own page."
                )
        if int(headers.get("content-length", 0)) > MAX_BODY:
            return _refusal(413, _TOO_LARGE)
        return self._token_reply(request, self._token) if self._token else None

    def _token_reply(self, request: Request, token: str) -> Response | None:
        def is_right(given: str) -> bool:
            return hmac.compare_digest(given.encode(errors="replace"), token.encode())

        # Cookies do not tell ports apart, and two runs may be served at once.
        cookie = f"subspan-{request.scope['server'][1]}"
        query = request.scope["query_string"].decode("latin-1")
        if request.scope["path"] == "/" and is_right(unquote(query.removeprefix("token="))):
            welcome = RedirectResponse("./", 303)
            welcome.set_cookie(cookie, token, httponly=True, samesite="lax")
            return welcome
        bearer = re.sub("(?i)^bearer +", "", request.headers.get("authorization", ""))
        if is_right(bearer) or is_right(request.cookies.get(cookie, "")):
            return None
        refusal = _refusal(
            401, "Wrong or no token. Send `Authorization: Bearer TOKEN`, or open /?token=TOKEN."
        )
        refusal.headers["www-authenticate"] = "Bearer"
        return refusal


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
