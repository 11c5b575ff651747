"""The ways to serve the app other than on plain localhost. In each, every browser is a visitor of its own."""

import runpy
import socket
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import gradio as gr
import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect

from tests.browser.pages import AppPage
from tests.serving import app_with, serving, tiny_loader, wait_until, wind_down
from tests.support.programs import ROOT, app_process
from tests.support.servers import free_port, program
from viz.core.model_names import DEFAULT_MODEL

NGINX = """
user root;  # only root is asked for one, and its default may not exist
daemon off; master_process off; pid {folder}/pid; error_log stderr;
events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder};
    fastcgi_temp_path {folder}; uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port};
        location /app/ {{
            proxy_pass {target};
            proxy_set_header Host $http_host;
            proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Proto $scheme;
        }}
    }}
}}
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def use_as_two_visitors(visit, url):
    first, second = visit(url), visit(url)
    first.set(model="slow", max_tokens=2000)
    first.send("From the first", wait=False)
    first.tokens.first.wait_for()  # so nothing holds the stream back
    first.press("Stop")
    saved = first.export("JSON, which")
    expect(second.panel("Chats")).to_contain_text("Your chats are saved here.")
    second.upload(second.button("Open a saved file…", second.panel("Chats")), saved)
    expect(second.transcript).to_contain_text("From the first")
    expect(first.page.locator("#prompt .submit-button")).to_have_css("background-color", "rgb(79, 70, 229)")
    assert first.page.evaluate("JSON.stringify(localStorage)").count("From the first") == 0
    for app in (first, second):
        app.page.close()


def test_mounted_under_a_path(visit, tmp_path, tiny_folder):
    demo, port = app_with(tmp_path, tiny_loader(tiny_folder)), free_port()
    app = gr.mount_gradio_app(FastAPI(), demo, "/tools/tokens")
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="warning", timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_until(lambda: server.started)
        use_as_two_visitors(visit, f"http://127.0.0.1:{port}/tools/tokens/")
    finally:
        wind_down(demo)
        server.should_exit = True
        thread.join()


@pytest.mark.servers
@pytest.mark.parametrize("strips_prefix", [True, False])
def test_behind_nginx(visit, tmp_path, tiny_folder, strips_prefix):
    with serving(tmp_path, tiny_loader(tiny_folder), root_path="/app") as running:
        port, target = free_port(), running.url if strips_prefix else running.url.rstrip("/")
        (tmp_path / "nginx.conf").write_text(NGINX.format(folder=tmp_path, port=port, target=target))
        with subprocess.Popen([program("nginx"), "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as nginx:
            try:
                wait_until(lambda: is_listening(port))
                use_as_two_visitors(visit, f"http://127.0.0.1:{port}/app/")
            finally:
                nginx.terminate()


@contextmanager
def site_framing(url):
    class Site(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(f'<iframe name="space" src="{url}" width="1300" height="800"></iframe>'.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


def test_as_a_space_inside_another_sites_frame(new_page, tiny_folder, monkeypatch):
    def enter(page):
        page.goto(site)
        return AppPage(page.frame("space"))

    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")
    monkeypatch.setenv("GRADIO_SERVER_PORT", str(port := free_port()))
    monkeypatch.setenv("GRADIO_SSR_MODE", "true")
    with app_process("--model", tiny_folder) as (_, url), site_framing(url) as site:
        assert url == f"http://127.0.0.2:{port}/"
        page = new_page()
        app = enter(page)
        app.set(max_tokens=3)
        app.send("In a frame")
        app.button("Copy", app.transcript.locator(".user")).click()
        expect(app.transcript.locator(".user [data-copy]")).to_be_focused()
        app.box.press("ControlOrMeta+v")
        expect(app.box).to_have_value("In a frame")
        expect(enter(page).panel("Chats")).to_contain_text("In a frame")
        expect(enter(new_page()).panel("Chats")).to_contain_text("Your chats are saved here.")


def test_app_py_has_the_blocks_and_loads_nothing_until_they_are_served():
    demo = runpy.run_path(ROOT / "app.py")["demo"]
    assert isinstance(demo, gr.Blocks)
    assert demo.services.models.offered(is_shared=True) == [DEFAULT_MODEL]
    assert not demo.services.models._slots
