"""Reading a folder behind a URL, through fsspec: HTTP(S), S3 and the like.

A URL may hold a password or a token. It is used for requests, and never shown or stored.
"""

import json
import logging
import re
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from bgnmt.errors import UserError

log = logging.getLogger(__name__)

CONNECTIONS = 32
REPLY_SECONDS = 20.0  # a reply that stalls for this long is asked for again
RETRY_SECONDS = 120.0  # the longest outage to sit out; Slurm's notice must leave time to save
FIRST_RETRY_SECONDS = 3.0  # the same before any reply has come, when the URL may be mistyped


def path_or_url(name: str | Path) -> Path | str:
    """Return a URL as it is, and anything else as a path."""
    return name if isinstance(name, str) and re.match(r"[\w+.:-]+://", name) else Path(name)


def without_credentials(text: str) -> str:
    """Remove whatever may be secret from each URL in a text."""
    text = re.sub(r"://[^/:]*:[^/]*@", "://", text)  # user:password@
    text = re.sub(r"(https?://)[^/]*@", r"\1", text)  # token@; Azure's container@ is no secret
    return re.sub(r"(://[^\s?]*)\?\S*", r"\1", text)  # ?signature


class WrongReply(Exception):
    """A reply that is not what was asked for."""


class RemoteFolder:
    """The files under a URL. Several threads may read at once."""

    def __init__(self, url: str) -> None:
        import fsspec

        try:
            parts = urlsplit(url)
            _ = parts.port  # a "/" in a password fails here, before any message can show it
        except ValueError:
            raise UserError("The URL is not valid. In a password, write / as %2F.") from None
        self._secrets = [secret for secret in (parts.password, parts.query) if secret]
        address, mark, query = url.partition("?")
        self.url, self._query = without_credentials(address).rstrip("/"), mark + query
        try:
            options = _http_options() if parts.scheme in ("http", "https") else {}
            self._files, self._root = fsspec.core.url_to_fs(address.rstrip("/"), **options)
        except ImportError as error:
            raise UserError(
                f"Reading {self} needs a library that is missing ({error}). For https and S3: "
                "pip install 'bgnmt[remote]'"
            ) from None
        except Exception as error:  # each of fsspec's back ends has exceptions of its own
            raise UserError(f"Cannot open {self}: {self._explain(error)}.") from None
        self._retry_seconds = FIRST_RETRY_SECONDS
        self._threads = ThreadPoolExecutor(CONNECTIONS)
        self._closed = threading.Event()
        self.serves_ranges = True
        self._recent_file = lru_cache(maxsize=3)(self._read_sized)
        self._one_download = threading.Lock()

    def __str__(self) -> str:
        return self.url

    def close(self) -> None:
        """Give up the reads that are under way, or their retries would keep the process alive."""
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)

    def read_index(self, name: str) -> bytes:
        """Return a JSON file, and find out with it whether the server can send a part of a file."""
        content = self.read(name, _is_json)
        self._retry_seconds = RETRY_SECONDS
        start = self.read(name, lambda reply: reply in (content[:2], content), start=0, end=2)
        self.serves_ranges = start != content
        if not self.serves_ranges:
            log.warning(f"{self} ignores Range requests, so each rank will fetch whole shards.")
        return content

    def read_pieces(self, name: str, size: int, starts: Sequence[int], length: int) -> list[bytes]:
        """Return `length` bytes from each of `starts`, in a file of `size` bytes."""
        if not self.serves_ranges:
            with self._one_download:
                content = self._recent_file(name, size)
            return [content[start : start + length] for start in starts]

        limit = {"timeout": REPLY_SECONDS} if self._files.async_impl else {}

        def piece(start: int) -> bytes:
            end = start + length
            return self.read(name, lambda got: len(got) == length, start=start, end=end, **limit)

        return list(self._threads.map(piece, starts))

    def read(self, name: str, is_right: Callable[[bytes], bool], **request: Any) -> bytes:
        """Return a file, asking again while the reply fails or `is_right` rejects it."""
        import tenacity

        def attempt() -> bytes:
            if self._closed.is_set():
                raise WrongReply("it is no longer needed")
            reply = self._files.cat_file(f"{self._root}/{name}{self._query}", **request)
            if not is_right(reply):
                raise WrongReply("it arrives cut short or altered")
            return reply

        def warn(tries: tenacity.RetryCallState) -> None:
            if tries.attempt_number == 8:
                log.warning(f"{self}/{name} keeps failing. Trying on for {RETRY_SECONDS:.0f} s.")

        retrying = tenacity.Retrying(
            before_sleep=warn,
            retry=tenacity.retry_if_exception(_is_temporary),
            wait=tenacity.wait_random_exponential(0.1, max=10),
            sleep=tenacity.sleep_using_event(self._closed),
            stop=tenacity.stop_after_delay(self._retry_seconds) & tenacity.stop_after_attempt(3)
            | tenacity.stop_when_event_set(self._closed),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except Exception as error:
            raise UserError(f"Cannot read {self}/{name}: {self._explain(error)}.") from None

    def _read_sized(self, name: str, size: int) -> bytes:
        return self.read(name, lambda reply: len(reply) == size)

    def _explain(self, error: Exception) -> str:
        if isinstance(error, FileNotFoundError):
            return "there is no such file"
        if _is_refusal(error):
            return (
                "access is denied. A run does not store credentials, so give them in --data "
                "again, in ~/.netrc, or in the store's own settings"
            )
        if isinstance(error, TimeoutError):
            return "the server does not answer in time"
        reason = without_credentials(str(error) or type(error).__name__).rstrip(".")
        for secret in self._secrets:
            reason = reason.replace(secret, "***")
        return reason


def _http_options() -> dict[str, Any]:
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(sock_connect=REPLY_SECONDS, sock_read=REPLY_SECONDS)
    return {
        "client_kwargs": {"timeout": timeout, "trust_env": True},  # proxies and ~/.netrc
        "headers": {"Accept-Encoding": "identity"},  # or a range would count compressed bytes
    }


def _is_json(reply: bytes) -> bool:
    try:
        return bool(json.loads(reply))
    except ValueError:
        return False


def _is_refusal(error: BaseException) -> bool:
    return (
        isinstance(error, PermissionError)
        or getattr(error, "status", None) in (401, 403)
        or type(error).__name__ == "NoCredentialsError"
    )


def _is_temporary(error: BaseException) -> bool:
    """Whether asking again can help. HTTP's 416 means that the file ends before the range."""
    is_final = isinstance(error, FileNotFoundError) or getattr(error, "status", None) == 416
    return isinstance(error, Exception) and not is_final and not _is_refusal(error)
