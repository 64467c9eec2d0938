"""Start the HTTP server."""

import logging
import os
import re
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType

from subspan.kg.run import RunLike, open_run
from subspan.runtime import files, progress
from subspan.runtime.errors import InputError
from subspan.runtime.imports import require_extra

log = logging.getLogger(__name__)
_SHORTEST_TOKEN = 8


def serve(
    run: RunLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    allow_host: Sequence[str] = (),
    read_only: bool = False,
    threads: int | None = None,
) -> None:
    """Answer questions about a run over HTTP, and serve the review page, until interrupted.

    This needs the `serve` extra, and no torch. docs/reference/http.md lists the routes.

    Args:
        run: The run's folder. In Python, also a model.
        host: The address to listen on. Any but a loopback address needs a `token`.
        port: The port. With 0 a free one is taken, and logged.
        token: A secret that every request must carry. By default SUBSPAN_TOKEN, if that is set.
        allow_host: Further names under which the server may be reached, such as a proxy's.
        read_only: Allow no decisions.
        threads: How many questions are answered at once. By default one for each core.

    Raises:
        InputError: The run cannot be opened, the address is taken, or a token is missing.

    Example:
        >>> from subspan import kg
        >>> kg.serve("runs/world", port=8000)  # doctest: +SKIP
    """
    for module in ("fastapi", "uvicorn"):
        require_extra(module, "serve", "Serving")
    import uvicorn

    from subspan.kg.review.guard import Guard, is_loopback
    from subspan.kg.review.routes import new_app
    from subspan.kg.review.service import Service

    token = token or os.environ.get("SUBSPAN_TOKEN") or None
    if not (token or is_loopback(host)):
        raise InputError(
            f"Other machines can reach {host or 'that address'}, so it needs a token. "
            "Set SUBSPAN_TOKEN to a long secret, or give `token`."
        )
    if token and not (
        len(token) >= _SHORTEST_TOKEN and re.fullmatch(r"[\w.~+/=-]+", token, re.ASCII)
    ):
        raise InputError(
            f"A token needs at least {_SHORTEST_TOKEN} letters, digits or marks among _-.~+/=."
        )
    trained = open_run(run)
    if not (read_only or files.can_write(trained.folder.path)):
        log.warning("%s cannot be written, so it is served read-only.", trained.folder.path)
        read_only = True
    with _listening(host, port) as listener, _without_notes(), Service(trained, threads) as service:
        app = Guard(new_app(service, read_only), host, allow_host, token)
        shown = f"[{host}]" if ":" in host else host
        address = f"http://{shown}:{listener.getsockname()[1]}/"
        log.info("Serving %s at %s  (Ctrl-C stops it)", trained.folder.path, address)
        # Without a log of requests, no token is ever written down.
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            ws="none",
            timeout_graceful_shutdown=10,
        )

        class Server(uvicorn.Server):
            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                service.is_closing = True  # so that no search is waited for
                super().handle_exit(sig, frame)

        Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(
            f"Cannot listen on {host}, port {port}: {cause}. Choose another `port` or `host`."
        ) from None
    # Connections inherit this. Otherwise each reply would wait 40 ms between its header and body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _without_notes() -> Iterator[None]:
    """Keep the notes that accompany each answer from filling the terminal."""
    packages = (
        logging.getLogger(f"subspan.kg.{name}") for name in ("run", "queries", "members", "io")
    )
    loggers = *packages, progress.stages
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
