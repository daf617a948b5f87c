"""The command that serves models over HTTP."""

import ipaddress
import logging
import signal
import socket
from pathlib import Path
from typing import Any

import click

from bgnmt.cli.common import (
    Command,
    encoding_option,
    model_options,
    refuse_options,
    search_options,
    text_file,
)
from bgnmt.cli.translating import glossary_option, load_translator, models_argument
from bgnmt.errors import UserError

log = logging.getLogger(__name__)


@click.command(cls=Command)
@models_argument
@click.option("--host", default="127.0.0.1", show_default=True, help="0.0.0.0 lets others in.")
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=5000,
    show_default=True,
    help="0 takes any free port.",
)
@click.option(
    "--api-key",
    "key",
    envvar="BGNMT_API_KEY",
    show_envvar=True,
    metavar="KEY",
    help="Require this key of each caller.",
)
@glossary_option
@search_options
@model_options
@encoding_option
def serve(
    models: tuple[Path, ...],
    host: str,
    port: int,
    key: str | None,
    glossary: Path | None,
    device: str | None,
    precision: str,
    encodings: tuple[str, ...],
    **search: Any,
) -> None:
    """Translate for other programs through LibreTranslate's API, and for people on a web page.

    Each MODEL serves its own languages. Several with the same languages work as an ensemble.
    """
    try:
        import python_multipart  # noqa: F401  (Starlette reads forms with it)
        import uvicorn

        from bgnmt.translating.server.app import LOOPBACK_NAMES, make_app
    except ImportError as error:
        raise UserError(f"Serving needs {error.name}: pip install 'bgnmt[serve]'") from None
    from bgnmt.model.folder import ModelFolder
    from bgnmt.translating.server.service import Service

    if key == "" or not host:
        raise UserError("Neither --api-key nor --host may be empty.")
    if not glossary:
        refuse_options("without --glossary", "encodings")
    ensembles: dict[object, list[Path]] = {}
    for path in models:
        ensembles.setdefault(tuple(ModelFolder(path).recipe.data.directions), []).append(path)
    with _listen(host, port) as listener:
        translators = [load_translator(paths, device, precision) for paths in ensembles.values()]
        if glossary:
            if len(translators) > 1 or len(translators[0].directions) > 1:
                raise UserError("A glossary is for one direction, and these models have several.")
            search["glossary"] = translators[0].glossary(text_file(glossary, encodings))
        address, port = listener.getsockname()[:2]
        if not key and not ipaddress.ip_address(address).is_loopback:
            log.warning("Anyone who can reach this machine can use the server. See --api-key.")
        app = make_app(Service(translators, **search), key, not key and host in LOOPBACK_NAMES)
        # No access log, since a URL may hold a caller's text or key.
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning", access_log=False))
        for number in (signal.SIGINT, signal.SIGTERM):  # uvicorn repeats the signal as it ends
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        log.info(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}/. Ctrl-C stops.")
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or answers lag by 40 ms
    return listener
