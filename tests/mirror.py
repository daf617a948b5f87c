"""A local server with archives laid out as those of statmt.org and OPUS are."""

import io
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from helpers import pairs_of

EUROPARL = "/europarl/v7/bg-en.tgz"
SETIMES = "/OPUS-SETIMES/v2/moses/bg-en.txt.zip"
TATOEBA = "/OPUS-Tatoeba/v2023-04-12/moses/bg-en.txt.zip"


def sides(stem, first, last):
    pairs = pairs_of("train")[first:last]
    return {
        f"{stem}.{language}": "".join(pair[side] + "\n" for pair in pairs).encode()
        for side, language in enumerate(["bg", "en"])
    }


def tgz(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, content in {**files, "README": b"About", "LICENSE": b"Terms"}.items():
            opened.writestr(name, content)
    return archive.getvalue()


@contextmanager
def serve():
    """Yield the server. Its `files` can be changed, and `faults` spoil the next replies.

    A fault is a status to answer with, or the share of the reply to send before hanging up.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fault = server.faults.pop(0) if server.faults else 1
            content = server.files.get(self.path)
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.ranges else 0
            if fault > 1 or content is None or start >= len(content):
                self.send_error(fault if fault > 1 else 416 if content else 404)
                return
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            sent = content[start:][: int(fault * (len(content) - start))]
            server.sent += len(sent)
            self.wfile.write(sent)

        def log_message(self, *arguments):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.url = f"http://127.0.0.1:{server.server_port}"
    server.faults, server.ranges, server.sent = [], True, 0
    server.files = {
        EUROPARL: tgz(sides("europarl-v7.bg-en", 0, 4000)),
        SETIMES: zipped(sides("SETIMES.bg-en", 4000, 5000) | {"SETIMES.bg-en.ids": b"ids"}),
        TATOEBA: zipped(sides("Tatoeba.bg-en", 5000, 6000) | {"Tatoeba.bg-en.xml": b"<x/>"}),
    }
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
