"""Training from a URL, against real HTTP and S3 servers on loopback."""

import base64
import itertools
import logging
import re
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pytest
from helpers import assert_same_run, bgnmt, last_state, refusal, wait_for

from bgnmt.data import remote
from bgnmt.data.prepared import Prepared
from bgnmt.data.stream import Split, Stream
from bgnmt.errors import UserError


class Handler(BaseHTTPRequestHandler):
    """Serves `server.folder`. Each reply suffers the next of `server.faults`."""

    def do_GET(self):
        server = self.server
        name, _, query = self.path.removeprefix("/data/").partition("?")
        path, fault = server.folder / name, server.fault(name)
        if server.secret and server.secret not in (query, self.headers["Authorization"]):
            return self.send_error(401)
        if fault == "busy" or not path.is_file():
            return self.send_error(503 if fault else 404)
        content, status = path.read_bytes(), 200
        if self.headers["Range"] and server.ranges:
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            content, status = content[first : last + 1], 206
            if not content:
                return self.send_error(416)
        self.send_response(status)
        if fault != "cut unannounced":
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        content = content[: len(content) // 2] if fault else content
        server.sent.append((name, len(content)))
        self.wfile.write(content)
        if fault == "slow":
            self.rfile.read()  # until the client gives up

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")


@pytest.fixture
def server(data):
    with Server(("127.0.0.1", 0), Handler) as server:
        server.folder, server.url = data, f"http://127.0.0.1:{server.server_port}/data"
        server.ranges, server.secret, server.sent, server.fault = True, None, [], lambda name: None
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def local(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("local") / "run"
    bgnmt("train", "--data", data, "--run", run)
    return run


def in_turn(*faults):
    turns = itertools.cycle(faults)
    return lambda name: next(turns)


def test_threads_read_the_same_rows_through_cut_and_slow_replies(server, data, monkeypatch):
    monkeypatch.setattr(remote, "REPLY_SECONDS", 0.5)
    server.fault = in_turn("cut", None, "slow", None, "cut unannounced", None, "busy", None, None)
    stream = Stream(Prepared(server.url), 1)
    with ThreadPoolExecutor(4) as threads:
        rows = list(threads.map(lambda start: stream.rows(start, start + 30), range(0, 120, 30)))
    assert np.array_equal(np.concatenate(rows), Stream(Prepared(data), 1).rows(0, 120))


def test_a_rank_fetches_only_its_share(server):
    stream = Stream(Prepared(server.url), 1)
    server.sent.clear()
    for update in range(10):
        stream.micro_batches(update, Split(512, 64, 8), 3)
    assert sum(size for _, size in server.sent) == 10 * stream.data.manifest.shards[0].stride


def test_a_server_that_ignores_ranges_sends_each_shard_once(server, data):
    server.ranges = False
    prepared = Prepared(server.url)
    stream, size = Stream(prepared, 1), 8 * sum(s.blocks for s in prepared.manifest.shards)
    rows = np.concatenate([stream.rows(start, start + 8) for start in range(0, size, 8)])
    assert np.array_equal(rows, Stream(Prepared(data), 1).rows(0, size))
    shards = sorted(name for name, _ in server.sent if name.endswith(".tar"))
    assert shards == [shard.name for shard in prepared.manifest.shards]


def test_wrong_urls_are_explained(server, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_RETRY_SECONDS", 0)
    with pytest.raises(UserError, match=r"data/absent/manifest\.json: there is no such file"):
        Prepared(f"{server.url}/absent")
    with pytest.raises(UserError, match="Protocol not known"):
        Prepared("htps://127.0.0.1/data")
    with pytest.raises(UserError, match=r"^The URL is not valid\. In a password, write / as %2F"):
        Prepared("http://me:sec/ret@127.0.0.1/data")
    server.fault = in_turn("busy")
    with pytest.raises(UserError, match="503") as failure:
        Prepared(server.url.replace("//", "//me:secret@") + "?token=secret")
    assert "secret" not in str(failure.value)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p%40ss@host:8000/a@b?sig=1&b=2", "https://host:8000/a@b"),
        ("https://token@host/data", "https://host/data"),
        ("s3://key:secret@bucket/data", "s3://bucket/data"),
        ("abfs://container@account.example/data", "abfs://container@account.example/data"),
        ("hf://datasets/me/data@main", "hf://datasets/me/data@main"),
    ],
)
def test_what_a_url_keeps(url, shown):
    assert remote.without_credentials(url) == shown


def test_a_run_through_a_faulty_server_equals_a_local_one(server, local, monkeypatch):
    monkeypatch.setattr(remote, "REPLY_SECONDS", 1)
    faults = ["cut", None, None, "busy", None, "cut unannounced", None]
    server.fault = in_turn(*faults, *faults, "slow", None)
    assert server.url in bgnmt("inspect", server.url).stdout
    assert server.url in bgnmt("train", "--data", server.url, "--dry-run").stdout
    bgnmt("train", "--data", server.url, "--run", "run", "--stop-after", 7)
    assert "from step 7" in bgnmt("train", "--run", "run").stderr
    assert_same_run("run", local)


@pytest.mark.parametrize("way", ["password", "query"])
def test_credentials_are_used_and_never_shown_or_stored(server, way, monkeypatch):
    if way == "password":
        url = server.url.replace("//", "//me:hunter2@")
        server.secret = "Basic " + base64.b64encode(b"me:hunter2").decode()
    else:
        url, server.secret = f"{server.url}/?sig=hunter2", "sig=hunter2"
    shown = bgnmt("train", "--data", url, "--run", "run", "--stop-after", 1).output
    shown += bgnmt("inspect", url).output + bgnmt("train", "--data", url, "--dry-run").output
    shown += refusal("train", "--data", url, "--set", "data.context=32")
    assert "hunter2" not in shown
    assert not any(b"hunter2" in p.read_bytes() for p in Path("run").rglob("*") if p.is_file())
    assert "does not store credentials" in refusal("train", "--run", "run")
    if way == "password":
        Path("netrc").write_text("machine 127.0.0.1 login me password hunter2\n")
        monkeypatch.setenv("NETRC", "netrc")
        assert "from step 1" in bgnmt("train", "--run", "run", "--stop-after", 2).stderr


def test_an_outage_costs_no_update(server, local, monkeypatch):
    monkeypatch.setattr(remote, "RETRY_SECONDS", 0)
    first = Prepared(server.folder).manifest.shards[0]
    requests, good = itertools.count(), first.blocks + 3  # the first weights read each block too
    server.fault = lambda name: "busy" if name == first.name and next(requests) > good else None
    message = refusal("train", "--data", server.url, "--run", "run")
    assert f"{first.name}: 503" in message
    assert f"Saved at step {last_state('run').step} " in message
    server.fault = lambda name: None
    bgnmt("train", "--run", "run")
    assert_same_run("run", local)


def test_an_outage_does_not_hold_up_a_job_that_has_ended(server):
    data = Prepared(server.url)
    server.fault = in_turn("busy")
    with ThreadPoolExecutor(1) as threads:
        reading_ahead = threads.submit(Stream(data, 1).rows, 0, 8)
        wait_for(reading_ahead.running)
        data.close()
        assert reading_ahead.exception(timeout=remote.RETRY_SECONDS / 4)


def test_a_cut_upload_is_named_before_training_starts(server, data):
    server.folder = Path(shutil.copytree(data, "copy"))
    shard = server.folder / "train-000002.tar"
    shard.write_bytes(shard.read_bytes()[:2048])
    assert shard.name in refusal("train", "--data", server.url)
    assert not Path("runs").exists()


def with_faults(application, met, released):
    """Cut the third and the seventh reply to a range request short, and stall the fifth."""
    faults = iter([None, None, "cut", None, "slow", None, "cut"])

    def reply(environ, start_response):
        content = b"".join(application(environ, start_response))
        fault = next(faults, None) if "HTTP_RANGE" in environ else None
        yield content[: len(content) // 2] if fault else content
        if fault:
            met.append(fault)
            if fault == "slow":
                released.wait()
            raise ConnectionAbortedError

    return reply


def test_a_run_from_a_faulty_s3_equals_a_local_one(data, local, monkeypatch):
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3 = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    s3.start()
    met, released = [], threading.Event()
    monkeypatch.setattr(remote, "REPLY_SECONDS", 1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{s3.get_host_and_port()[1]}")
    try:
        files = fsspec.filesystem("s3")
        files.mkdir("corpora")
        files.put(f"{data}/", "corpora/micro", recursive=True)
        s3._server.app = with_faults(s3._server.app, met, released)
        bgnmt("train", "--data", "s3://corpora/micro/", "--run", "run", "--stop-after", 7)
        assert "s3://corpora/micro," in bgnmt("train", "--run", "run").stderr
        assert "no such file" in refusal("train", "--data", "s3://corpora/absent")
    finally:
        released.set()
        s3.stop()
        fsspec.get_filesystem_class("s3").clear_instance_cache()
    assert_same_run("run", local)
    assert sorted(met) == ["cut", "cut", "slow"]
