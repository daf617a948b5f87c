"""The server, on real sockets of this machine, with LibreTranslate's own Python client."""

import http.client
import re
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import requests
import uvicorn
from helpers import pairs_of
from libretranslatepy import LibreTranslateAPI

from bgnmt import Translator
from bgnmt.translating.server import app
from bgnmt.translating.server.service import Service

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:40], strict=True))
LANGUAGES = {"source": "bg", "target": "en"}


@contextmanager
def serving(translator, **options):
    config = uvicorn.Config(app.make_app(Service([translator]), **options), log_config=None)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def url(translator):
    with serving(translator, local_only=True) as url:
        yield url


def translate(url, q, **fields):
    return requests.post(f"{url}/translate", json={"q": q, **LANGUAGES, **fields})


def upload(url, name, content, **fields):
    return requests.post(
        f"{url}/translate_file", LANGUAGES | fields, files={"file": (name, content)}
    )


def test_libretranslates_client(url):
    client = LibreTranslateAPI(url)
    assert client.translate(SOURCES[0], "bg", "en") == TARGETS[0]
    assert client.translate(SOURCES[1], "auto", "en") == TARGETS[1]
    assert [client.detect(text)[0]["language"] for text in (SOURCES[0], TARGETS[0])] == ["bg", "en"]
    assert client.languages() == [
        {"code": "bg", "name": "Bulgarian", "targets": ["en"]},
        {"code": "en", "name": "English", "targets": []},
    ]


def test_lists_alternatives_and_doubts(url):
    texts = ["{}\r\n\n  {}".format(*SOURCES), "Да\nThis line is in English."]
    answer = translate(url, texts, alternatives=2, source="auto").json()
    assert answer["translatedText"][0] == "{}\r\n\n  {}".format(*TARGETS)
    assert len({answer["translatedText"][0], *answer["alternatives"][0]}) == 3
    assert answer["doubts"][0] == [] and answer["doubts"][1][-1]["line"] == 2
    assert [each["language"] for each in answer["detectedLanguage"]] == ["bg", "bg"]


def test_html(url):
    page = '<p class="а"><b>{}</b></p><script>"б"</script>'
    answer = translate(url, page.format(SOURCES[0]), format="html").json()
    assert answer["translatedText"] == page.format(TARGETS[0])


@pytest.mark.parametrize(
    ("name", "template", "fields"),
    [
        ("увод #1.md", "# {}\n", {}),
        ("a.txt", "{}\r\n", {"encoding": "windows-1251"}),
        ("a.csv", 'име,текст\nедно,"{}"\n', {"column": "текст"}),
    ],
)
def test_files(url, name, template, fields):
    content = template.format(SOURCES[0]).encode(fields.get("encoding", "utf-8"))
    file = requests.get(upload(url, name, content, **fields).json()["translatedFileUrl"])
    assert file.content == template.format(TARGETS[0]).encode()
    assert re.fullmatch(
        r"attachment; filename\*=UTF-8''\S+_en\.\w+", file.headers["Content-Disposition"]
    )


def test_old_files_are_forgotten(url, monkeypatch):
    monkeypatch.setattr(app, "MAX_FILES", 1)
    links = [upload(url, "a.txt", b"1").json()["translatedFileUrl"] for _ in range(2)]
    assert [requests.get(link).status_code for link in links] == [404, 200]


def test_mistakes_get_a_status_and_a_message(url):
    def post(body):
        return requests.post(f"{url}/translate", body, headers={"Content-Type": "application/json"})

    for response, status, message in [
        (translate(url, None), 400, "q: "),
        (translate(url, "\ud800"), 400, "q: "),
        (translate(url, "Да", target="de"), 400, "This server has bg to en"),
        (translate(url, "Да", format="pdf"), 400, "format: "),
        (translate(url, "Да", alternatives=1000), 400, "alternatives: "),
        (post("[1]"), 400, "JSON object"),
        (post("{"), 400, "JSON object"),
        (upload(url, "a.docx", b""), 400, "must end in one of"),
        (upload(url, "a.srt", "Да".encode("cp1251")), 400, "not utf-8"),
        (upload(url, "a.txt", b"a", encoding="nothing"), 400, "no encoding"),
        (requests.post(f"{url}/translate_file", LANGUAGES), 400, "missing file"),
        (requests.post(f"{url}/detect", {"q": "Да"}, headers={"Host": "a.test"}), 403, "--api-key"),
        (requests.get(f"{url}/nothing"), 404, "Not Found"),
    ]:
        assert (response.status_code, message in response.json()["error"]) == (status, True)


def test_an_oversized_request_is_refused_before_it_is_sent(url, monkeypatch):
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("POST", "/translate", headers={"Content-Length": str(10**10)})
    assert connection.getresponse().status == 413
    connection.close()
    monkeypatch.setattr(app, "MAX_REQUEST_BYTES", 100)
    headers = {"Content-Type": "application/json"}
    assert requests.post(f"{url}/translate", iter([b" " * 200]), headers=headers).status_code == 413


def test_overload_is_refused_while_accepted_work_goes_on(url, monkeypatch):
    started, may_finish, n_best = threading.Event(), threading.Event(), Translator.n_best

    def held_up(*arguments, **options):
        started.set()
        may_finish.wait(60)
        return n_best(*arguments, **options)

    monkeypatch.setattr(Translator, "n_best", held_up)
    monkeypatch.setattr(app, "MAX_REQUESTS", 1)
    with ThreadPoolExecutor() as threads:
        accepted = threads.submit(translate, url, SOURCES[0])
        assert started.wait(60)
        refused = translate(url, SOURCES[1])
        may_finish.set()
    assert (refused.status_code, accepted.result().json()["translatedText"]) == (429, TARGETS[0])
    assert translate(url, SOURCES[1]).ok


def test_concurrent_callers_each_get_their_own_translation(url):
    with ThreadPoolExecutor(32) as threads:
        answers = threads.map(lambda text: translate(url, text).json()["translatedText"], SOURCES)
    assert list(answers) == TARGETS


def test_the_page_needs_nothing_from_elsewhere(url):
    page = requests.get(url)
    assert "<textarea" in page.text and not re.search("https?:|innerHTML", page.text)
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
