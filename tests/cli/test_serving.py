import http.client
import json
import re
import signal
import socket
from urllib.error import HTTPError

import pytest
import requests
from helpers import finish, pairs_of, refusal, start, wait_for
from libretranslatepy import LibreTranslateAPI

SOURCES, TARGETS = map(list, zip(*pairs_of("test")[:40], strict=True))
LANGUAGES = {"source": "bg", "target": "en"}


def test_a_taken_port_is_refused(trained):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Cannot listen" in refusal("serve", trained, "--port", taken.getsockname()[1])


def test_the_command_asks_for_its_key_and_finishes_what_it_accepted(trained):
    process = start("bgnmt", "serve", trained, "--port", 0, env={"BGNMT_API_KEY": "тайна"})
    try:
        address = re.search(r"http://(127\.0\.0\.1:\d+)/", process.stderr.readline())[1]
        url = f"http://{address}"
        with pytest.raises(HTTPError, match="403"):
            LibreTranslateAPI(url, "wrong").translate(SOURCES[0], "bg", "en")
        assert LibreTranslateAPI(url, "тайна").translate(SOURCES[0], "bg", "en") == TARGETS[0]

        body = json.dumps({"q": SOURCES, "api_key": "тайна", **LANGUAGES}).encode()
        connection = http.client.HTTPConnection(address)
        headers = {"Content-Type": "application/json", "Content-Length": len(body)}
        connection.request("POST", "/translate", body[:1], headers)
        assert requests.get(f"{url}/health").ok  # so the earlier request has arrived too
        process.send_signal(signal.SIGTERM)

        def has_stopped_listening():
            with socket.socket() as probe:
                return probe.connect_ex((connection.host, connection.port))

        wait_for(has_stopped_listening)
        connection.send(body[1:])
        assert json.load(connection.getresponse())["translatedText"] == TARGETS
        assert finish(process) == ("", "")
    finally:
        process.kill()
