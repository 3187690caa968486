import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from perfci.errors import BadInput
from perfci.system.api_client import Refused, Remote, ServiceUnavailable, Unauthorized
from perfci.system.processes import free_port


class Proxy(BaseHTTPRequestHandler):
    """Answers with the status that the path ends in, and a page of HTML."""

    def do_GET(self):
        self.send_error(int(self.path.rpartition("/")[2]))


@pytest.mark.parametrize(
    ("status", "meaning"),
    [(502, ServiceUnavailable), (429, ServiceUnavailable), (413, Refused), (404, Unauthorized)],
)
def test_a_proxys_own_answer_says_whether_to_try_again(status, meaning):
    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.handle_request, daemon=True).start()

        with pytest.raises(meaning, match=str(status)):
            Remote(f"http://127.0.0.1:{proxy.server_port}", "token").call("GET", str(status))


def test_a_proxys_404_is_waited_out_once_the_address_is_known_to_be_right():
    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=lambda: [proxy.handle_request() for _ in range(2)]).start()
        remote = Remote(f"http://127.0.0.1:{proxy.server_port}", "token")
        remote.call("GET", "204")

        with pytest.raises(ServiceUnavailable, match="404"):
            remote.call("GET", "404")


def test_a_service_that_is_down_is_named_without_its_password():
    with pytest.raises(ServiceUnavailable, match=r"http://\*\*\*@127\.0\.0\.1"):
        Remote(f"http://me:secret@127.0.0.1:{free_port()}", "token").call("GET", "x")


@pytest.mark.parametrize(
    ("url", "token", "named"),
    [
        ("127.0.0.1:8000", "token", "PERFCI_SERVICE_URL"),
        ("http://127.0.0.1:port", "token", "PERFCI_SERVICE_URL"),
        ("http://127.0.0.1", "", "PERFCI_TOKEN"),
        ("http://127.0.0.1", "two\nlines", "PERFCI_TOKEN"),
    ],
)
def test_a_bad_address_or_token_is_named(url, token, named):
    with pytest.raises(BadInput, match=named):
        Remote(url, token)
