"""Who may ask the server, and how much."""

import hmac
import ipaddress
import re
import socket
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY = 2**20
_TOO_LARGE = f"The body is past the limit of {MAX_BODY:,} bytes. Send it in parts."
_NO_TOKEN = "Wrong or no token. Send `Authorization: Bearer TOKEN`, or open the page to sign in."
_SIGN_IN = Path(__file__).parent / "page" / "sign-in.html"
_SIGN_IN_NEEDS = ("/page/sign-in.js", "/page/style.css")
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
        path = request.scope["path"]
        headers = request.headers

        def signed_in(reply: Response) -> Response:
            is_tls = headers.get("x-forwarded-proto") == "https"
            is_tls |= headers.get("origin", "").startswith("https:")
            reply.set_cookie(cookie, token, secure=is_tls, httponly=True, samesite="lax")
            return reply

        # This is not parsed as a form, where a token's + would be a blank.
        query = request.scope["query_string"].decode("latin-1")
        in_address = re.search(r"(?:^|&)token=([^&]*)", query)
        if path == "/" and in_address and is_right(unquote(in_address[1])):
            return signed_in(RedirectResponse("./", 303))
        if is_right(re.sub("(?i)^bearer +", "", headers.get("authorization", ""))):
            is_signing_in = (request.method, path) == ("POST", "/sign-in")
            return signed_in(Response(status_code=204)) if is_signing_in else None
        if is_right(request.cookies.get(cookie, "")) or path in _SIGN_IN_NEEDS:
            return None
        refusal = _refusal(401, _NO_TOKEN)
        if request.method == "GET" and "text/html" in headers.get("accept", ""):
            refusal = HTMLResponse(_SIGN_IN.read_bytes(), 401)
        refusal.headers["www-authenticate"] = "Bearer"
        return refusal


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
