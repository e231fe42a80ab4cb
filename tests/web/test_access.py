import ssl
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import trustme
import urllib3
from selenium.webdriver import Keys

from gitops.watch.endpoints import Request
from gitops.web.access import PageAccess
from tests.support import objects as o
from tests.support.loopback import LoopbackServer
from tests.support.watching import Watching


def test_the_host_is_checked_and_a_token_is_asked_for_where_one_is_set(state, monkeypatch):
    monkeypatch.setenv("GITOPS_PAGE_TOKEN", "t0ken")
    state.committed(o.config_map("a"))
    with Watching(state, "--listen", "0") as watch:
        bearer = {"Authorization": "Bearer t0ken"}
        assert [watch.call(path).status for path in ("/", "/api/status", "/?token=wrong", "/healthz")] == [
            401,
            401,
            401,
            200,
        ]
        assert watch.call("/", headers=bearer).status == 200
        assert watch.call("/", headers=bearer | {"Host": "rebound.example.com"}).status == 403
        cookie = watch.call("/?token=t0ken").headers["Set-Cookie"].partition(";")[0]
        assert "t0ken" not in cookie and watch.call("/api/history", headers={"Cookie": cookie}).status == 200


def test_off_loopback_there_is_no_page_without_a_token():
    request = Request("/", {}, {"Host": "gitops.example.com", "Authorization": "Bearer t0ken"}, is_on_loopback=False)
    hosts = {"GITOPS_PAGE_HOSTS": "gitops.example.com"}
    assert b"needs GITOPS_PAGE_TOKEN" in PageAccess(hosts).check(request).body
    assert PageAccess(hosts | {"GITOPS_PAGE_TOKEN": "t0ken"}).check(request) is None


def test_signing_in_to_two_watchers_on_one_host(workspaces, browser, monkeypatch):
    def start(token):
        monkeypatch.setenv("GITOPS_PAGE_TOKEN", token)
        (space := workspaces("state")).committed(o.config_map("a"))
        return Watching(space, "--listen", "0")

    with start("a+b/c=") as first, start("+other") as second:
        browser.get(f"{first.url}/#view=history")
        browser.find_element("name", "token").send_keys("wrong", Keys.ENTER)
        first.until(lambda: browser.text("[role=alert]:not([hidden])"))
        browser.find_element("name", "token").send_keys("a+b/c=", Keys.ENTER)
        first.until(lambda: browser.text("main h2") == "History")
        for url in (f"{second.url}/?token=+other", first.url):
            browser.get(url)
            first.until(lambda: "In sync and healthy" in browser.text("#summary"))
        browser.delete_all_cookies()
        first.until(lambda: "signed out" in browser.text("#notices"))
        assert "does not answer" not in browser.text("body") and "healthy" not in browser.text("#summary")
        browser.find_element("name", "token").send_keys("a+b/c=", Keys.ENTER)
        first.until(lambda: "In sync and healthy" in browser.text("#summary"))


@contextmanager
def tls_proxy(upstream):
    """Serves the watcher under /gitops/, as an ingress would."""

    class Handler(BaseHTTPRequestHandler):
        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.server.methods.append(self.command)
            headers = {**self.headers, "X-Forwarded-Proto": "https"}
            url = upstream + self.path.removeprefix("/gitops")
            answer = urllib3.request(self.command, url, body=body, headers=headers, retries=False, redirect=False)
            self.send_response_only(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.data)

        do_GET = do_POST = relay

    with LoopbackServer(Handler) as server:
        trustme.CA().issue_cert("127.0.0.1").configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        server.socket, server.methods = context.wrap_socket(server.socket, server_side=True), []
        yield f"https://127.0.0.1:{server.server_port}/gitops/", server.methods


def test_signing_in_and_out_behind_a_tls_proxy(state, browser, monkeypatch):
    monkeypatch.setenv("GITOPS_PAGE_TOKEN", "t0ken")
    state.committed(o.config_map("a"))
    browser.execute_cdp_cmd("Security.setIgnoreCertificateErrors", {"ignore": True})
    with Watching(state, "--listen", "0") as watch, tls_proxy(watch.url) as (url, methods):
        browser.get(f"{url}#view=history")
        browser.find_element("name", "token").send_keys("wrong", Keys.ENTER)
        watch.until(lambda: browser.text("[role=alert]:not([hidden])"))
        browser.find_element("name", "token").send_keys("t0ken", Keys.ENTER)
        watch.until(lambda: browser.text("main h2") == "History")
        (cookie,) = browser.get_cookies()
        assert (cookie["secure"], cookie["httpOnly"], cookie["path"]) == (True, True, "/gitops")

        browser.back()
        watch.until(lambda: "In sync and healthy" in browser.text("#summary"))
        assert methods.count("POST") == 2

        browser.find_element("name", "sign-out").click()
        watch.until(lambda: browser.text("h1") == "Sign in to gitops")
        copied = {"Cookie": f"{cookie['name']}={cookie['value']}", "Host": url.split("/")[2]}
        assert not browser.get_cookies() and watch.call("/api/fleet", headers=copied).status == 401
        browser.back()
        watch.until(lambda: "Sign in" in browser.text("body"))
        assert "healthy" not in browser.text("body") and methods.count("POST") == 3
