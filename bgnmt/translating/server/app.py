"""LibreTranslate's HTTP API, as a Starlette application."""

import asyncio
import io
import secrets
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import quote

from babel import Locale
from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from bgnmt.errors import UserError
from bgnmt.text.languages import base_code
from bgnmt.text.reading import TextFile
from bgnmt.translating.documents import EXTENSIONS
from bgnmt.translating.server.service import Answer, Service

MAX_REQUEST_BYTES = 1_000_000
MAX_REQUESTS = 128  # that are accepted and not yet answered
MAX_ACCEPTED_BYTES = 8_000_000  # of those requests together
UPLOAD_SECONDS = 30
MAX_FILES, MAX_FILE_BYTES, FILE_SECONDS = 1000, 64_000_000, 1800  # of the files to download
FILE_FORMATS = {".txt": "text", **EXTENSIONS}
LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

_PAGE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; "
_PAGE_POLICY += "connect-src 'self'; img-src data:; frame-ancestors 'none'"

Fields = dict[str, Any]
Text = Annotated[str, Field(max_length=MAX_REQUEST_BYTES)]  # so that pydantic checks its Unicode


class _DetectRequest(BaseModel):
    q: Text | list[Text]

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q


class _Languages(BaseModel):
    source: str = Field(max_length=35)
    target: str = Field(max_length=35)


class _TranslateRequest(_DetectRequest, _Languages):
    format: Literal["text", "html", "", None] = "text"
    alternatives: int = Field(0, ge=0, le=10)


class _FileRequest(_Languages):
    column: str = ""
    encoding: str = "utf-8"


@dataclass(frozen=True)
class _Upload(TextFile):
    """A file that came with a request. Its path is only a name."""

    content: bytes = b""

    @contextmanager
    def open_bytes(self) -> Iterator[io.BufferedReader]:
        yield io.BufferedReader(io.BytesIO(self.content))


class _Download(NamedTuple):
    name: str
    content: bytes
    expires: float


def make_app(service: Service, key: str | None = None, local_only: bool = False) -> Starlette:
    """Return the application. With `local_only`, it answers only to this machine's own names."""
    api = _Api(service, key, local_only)
    routes = [
        Route("/", api.page),
        Route("/languages", api.languages),
        Route("/frontend/settings", api.settings),
        Route("/health", lambda _: JSONResponse({"status": "ok"})),
        Route("/translate", api.endpoint(api.translate), methods=["POST"]),
        Route("/detect", api.endpoint(api.detect), methods=["POST"]),
        Route("/translate_file", api.endpoint(api.translate_file), methods=["POST"]),
        Route("/download_file/{token}/{name:path}", api.download_file),
    ]
    # Pages of other sites may call the server only if they must know its key.
    cors = Middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])
    errors = [HTTPException, UserError, ValidationError, ClientDisconnect, Exception]
    return Starlette(
        routes=routes,
        middleware=[cors] if key else [],
        exception_handlers=dict.fromkeys(errors, _error),
    )


class _Api:
    def __init__(self, service: Service, key: str | None, local_only: bool) -> None:
        self.service, self.key, self.local_only = service, key, local_only
        self.threads = ThreadPoolExecutor(MAX_REQUESTS)  # they parse, and wait for the model
        self.accepted: list[int] = []  # the size of each request in progress
        self.downloads: dict[str, _Download] = {}  # by token, oldest first

    def endpoint(
        self, answer: Callable[[Request, Fields], Awaitable[Any]]
    ) -> Callable[[Request], Awaitable[Response]]:
        """Wrap a function in the checks of a request's size, the server's load and the key."""

        async def respond(request: Request) -> Response:
            if self.local_only and request.url.hostname not in LOOPBACK_NAMES:
                raise HTTPException(403, "To answer under this name, the server needs --api-key.")
            size = int(request.headers.get("content-length", 0))
            _check_size(size)
            if len(self.accepted) >= MAX_REQUESTS or sum(self.accepted) + size > MAX_ACCEPTED_BYTES:
                raise HTTPException(429, "The server is busy. Try again.", {"Retry-After": "1"})
            self.accepted.append(size)
            try:
                fields = await _read_fields(request)
                given = str(fields.get("api_key", "")).encode(errors="replace")
                if self.key and not secrets.compare_digest(given, self.key.encode()):
                    raise HTTPException(403, "The API key is missing or wrong.")
                return JSONResponse(await answer(request, fields))
            finally:
                self.accepted.remove(size)

        return respond

    async def in_thread(self, function: Callable[[], Any]) -> Any:
        return await asyncio.wrap_future(self.threads.submit(function))

    async def translate(self, _: Request, fields: Fields) -> Fields:
        query = _TranslateRequest.model_validate(fields)

        def translate() -> Fields:
            model = self.service.model_for(query.source, query.target, query.texts)
            if query.format == "html":
                answers = [model.translate_document(text, "html") for text in query.texts]
            else:
                answers = model.translate_texts(query.texts, query.alternatives)
            result: dict[str, list[Any]] = {"translatedText": [each.text for each in answers]}
            if query.alternatives:
                result["alternatives"] = [each.alternatives for each in answers]
            if query.source == "auto":
                result["detectedLanguage"] = [self.detected(query)] * len(answers)
            result["doubts"] = list(map(_doubts, answers))
            is_list = isinstance(query.q, list)
            return {name: values if is_list else values[0] for name, values in result.items()}

        return await self.in_thread(translate)

    async def detect(self, _: Request, fields: Fields) -> list[Fields]:
        query = _DetectRequest.model_validate(fields)
        return [await self.in_thread(lambda: self.detected(query))]

    def detected(self, query: _DetectRequest) -> Fields:
        language, confidence = self.service.detect(query.texts)
        return {"language": language, "confidence": confidence}

    async def translate_file(self, request: Request, fields: Fields) -> Fields:
        query, upload = _FileRequest.model_validate(fields), fields.get("file")
        if not isinstance(upload, _Upload) or not upload.path:
            raise UserError("Invalid request: missing file parameter.")
        name = upload.path
        if not (format := FILE_FORMATS.get(name.suffix.lower())):
            raise UserError(f"The file's name must end in one of {', '.join(FILE_FORMATS)}.")

        def translate() -> Answer:
            try:
                text = _Upload(name, query.encoding, upload.content).read()
            except (LookupError, ValueError):
                raise UserError(f"There is no encoding {query.encoding}.") from None
            model = self.service.model_for(query.source, query.target, [text])
            return model.translate_document(text, format, [query.column] if query.column else [])

        answer = await self.in_thread(translate)
        token, new_name = secrets.token_urlsafe(), f"{name.stem}_{query.target}{name.suffix}"
        expires = time.monotonic() + FILE_SECONDS
        self.downloads[token] = _Download(new_name, answer.text.encode(), expires)
        self.forget_old_downloads()
        url = f"{request.base_url}download_file/{token}/{quote(new_name)}"
        return {"translatedFileUrl": url, "doubts": _doubts(answer)}

    async def download_file(self, request: Request) -> Response:
        self.forget_old_downloads()
        if not (file := self.downloads.get(request.path_params["token"])):
            raise HTTPException(404, "This translation is no longer kept.")
        headers = {
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name)}",
            "X-Content-Type-Options": "nosniff",
        }
        return Response(file.content, headers=headers, media_type="application/octet-stream")

    def forget_old_downloads(self) -> None:
        size = sum(len(file.content) for file in self.downloads.values())
        for token, file in list(self.downloads.items()):
            is_full = size > MAX_FILE_BYTES or len(self.downloads) > MAX_FILES
            if is_full or file.expires < time.monotonic():
                size -= len(self.downloads.pop(token).content)

    async def languages(self, _: Request) -> Response:
        directions = list(self.service.models)
        return JSONResponse(
            [
                _language(code) | {"targets": [to for source, to in directions if source == code]}
                for code in self.service.languages
            ]
        )

    async def settings(self, _: Request) -> Response:
        source, target = next(iter(self.service.models))
        return JSONResponse(
            {
                "charLimit": -1,  # the limit is in bytes
                "frontendTimeout": 500,
                "apiKeys": bool(self.key),
                "keyRequired": bool(self.key),
                "suggestions": False,
                "filesTranslation": True,
                "supportedFilesFormat": list(FILE_FORMATS),
                "language": {"source": _language(source), "target": _language(target)},
            }
        )

    async def page(self, _: Request) -> Response:
        page = Path(__file__).with_name("page.html").read_bytes()
        return HTMLResponse(page, headers={"Content-Security-Policy": _PAGE_POLICY})


async def _read_fields(request: Request) -> Fields:
    """Return the fields of the URL and of the body, which is JSON or a form."""
    received = 0

    async def receive() -> Message:  # a body need not declare its length
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        _check_size(received)
        return message

    limited, fields = Request(request.scope, receive), dict[str, Any](request.query_params)
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            if "json" in request.headers.get("content-type", "").partition(";")[0]:
                return fields | await limited.json()
            async with limited.form(max_files=1) as form:
                for name, value in form.items():
                    fields[name] = value
                    if not isinstance(value, str):
                        path = Path(Path(value.filename or "").name)
                        fields[name] = _Upload(path, content=await value.read())
                if len(form.getlist("q")) > 1:
                    fields["q"] = form.getlist("q")
                return fields
    except TimeoutError:
        raise HTTPException(408, "The request took too long to arrive.") from None
    except (ValueError, TypeError, RecursionError):
        raise UserError("Invalid request: the body is neither a JSON object nor a form.") from None


def _check_size(size: int) -> None:
    if size > MAX_REQUEST_BYTES:
        raise HTTPException(413, f"A request may have {MAX_REQUEST_BYTES:,} bytes. Split this one.")


def _doubts(answer: Answer) -> list[Fields]:
    return [{"line": line, "reason": reason} for line, reason in answer.doubts]


def _language(code: str) -> Fields:
    return {"code": code, "name": Locale("en").languages.get(base_code(code), code)}


def _error(_: Request, error: Exception) -> Response:
    """Answer as LibreTranslate does, with an object that has the key "error"."""
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return JSONResponse({"error": f"Invalid request: {first['loc'][0]}: {first['msg']}."}, 400)
    if isinstance(error, UserError | ClientDisconnect):
        return JSONResponse({"error": str(error)}, 400)
    return JSONResponse({"error": "The translation failed. The server's log says why."}, 500)
