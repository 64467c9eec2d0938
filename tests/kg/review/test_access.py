"""A token on an address that is not loopback, and behind a proxy with TLS. Each test makes its own host."""

import http.client
import json
import shutil
import ssl
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from subspan import kg

pytestmark = pytest.mark.slow
TOKEN = "open+sesame/=="
ADDRESS = "192.0.2.7"  # it exists only in the test's own network namespace
IN_NAMESPACE = ["unshare", "--map-root-user", "--net", "sh", "-ec"]
SET_UP = f"ip link set lo up; ip address add {ADDRESS}/32 dev lo"
VISITOR = f"""
import json, sys
from servers import served

with served(sys.argv[1], "--host", "{ADDRESS}", SUBSPAN_TOKEN="{TOKEN}") as client:
    bearer = {{"authorization": "Bearer {TOKEN}"}}
    fact = {{"head": "a3", "relation": "knows", "tail": "b3", "decision": "accept"}}
    replies = {{
        "no token": client.get("/health"),
        "no token, deciding": client.post("/decisions", json=fact | {{"tail": "b4"}}),
        "wrong token": client.post("/sign-in", headers={{"authorization": "Bearer wrong-token"}}),
        "foreign host": client.get("/health", headers=bearer | {{"host": "other.example"}}),
        "bearer": client.get("/health", headers=bearer),
        "signing in": client.post("/sign-in", headers=bearer),
        "foreign origin": client.post("/decisions", json=fact | {{"tail": "b5"}}, headers={{"origin": "http://other.example"}}),
        "cookie": client.post("/decisions", json=fact, headers={{"origin": str(client.base_url)}}),
    }}
    print(json.dumps({{"host": client.base_url.host}} | {{name: reply.status_code for name, reply in replies.items()}}))
"""


def test_a_token_guards_an_address_that_is_not_loopback(run):
    if not shutil.which("unshare") or subprocess.run([*IN_NAMESPACE, SET_UP], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    command = [*IN_NAMESPACE, f'{SET_UP}; exec "$@"', "sh", sys.executable, "-c", VISITOR, run]
    visit = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert visit.returncode == 0, visit.stderr
    assert json.loads(visit.stdout) == {
        "host": ADDRESS,
        "no token": 401,
        "no token, deciding": 401,
        "wrong token": 401,
        "foreign host": 403,
        "bearer": 200,
        "signing in": 204,
        "foreign origin": 403,
        "cookie": 200,
    }
    assert kg.decide(run)[:, :3].rows() == [("a3", "knows", "b3")]


class Proxy(BaseHTTPRequestHandler):
    """Passes what is asked under /review/ to the port `server.target`, with the visitor's own Host."""

    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = dict(self.headers) | {"X-Forwarded-Proto": "https"}
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.target)) as connection:
            connection.request(self.command, self.path.removeprefix("/review"), body, headers)
            reply = connection.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(reply.read())

    do_GET = do_POST = forward


@pytest.fixture
def proxy(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=review.test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.handle_error = lambda *_: None  # Chromium breaks off its first handshakes with a new certificate
        server.trust = ssl.create_default_context(cafile=certificate)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_behind_a_tls_proxy_a_visitor_signs_in_keeps_the_link_and_decides(run, serve, proxy, browser):
    proxy.target = serve(run, "--allow-host", "review.localhost", SUBSPAN_TOKEN=TOKEN).base_url.port
    port = proxy.server_address[1]
    with httpx.Client(base_url=f"https://127.0.0.1:{port}/review", verify=proxy.trust, trust_env=False) as client:
        bearer = {"authorization": f"Bearer {TOKEN}"}
        assert client.get("/health", headers={"host": "review.localhost"}).status_code == 401
        assert client.get("/health", headers=bearer | {"host": "review.localhost"}).status_code == 200
        assert client.get("/health", headers=bearer | {"host": "other.localhost"}).status_code == 403
    base = f"https://review.localhost:{port}/review/"  # Chromium resolves such a name to loopback itself
    view = "#/why?head=a0&relation=married_to&tail=b0"
    with browser.new_context(ignore_https_errors=True) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.goto(f"{base}?token=stale-token{view}")
        expect(page.get_by_label("Token")).to_be_focused()
        page.keyboard.type("wrong ž\n")
        expect(page.get_by_role("alert")).to_have_text("That is not the token.")
        page.keyboard.type(f"{TOKEN}\n")
        page.get_by_role("button", name="Reject").click()
        page.get_by_text("It has been rejected.").wait_for()
        assert page.url == base + view
        (cookie,) = context.cookies()
        assert (cookie["secure"], cookie["httpOnly"]) == (True, True)
        context.clear_cookies()
        page.keyboard.press("u")
        page.get_by_text("Reload the page to sign in").wait_for()
        page.goto(f"{base}?from=mail&token={TOKEN}#/decisions")
        page.get_by_text("1 of 1 decided fact").wait_for()
        assert page.url == f"{base}#/decisions"
    assert kg.decide(run).select("head", "tail", "decision").rows() == [("a0", "b0", "reject")]
