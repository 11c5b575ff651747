"""The ways to serve the app other than on plain localhost. In each, every browser is a visitor of its own."""

import runpy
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
from tests.support.programs import ROOT
from tests.support.servers import free_port, program

NGINX = """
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
                wait_until((tmp_path / "pid").exists)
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


def test_as_a_space_inside_another_sites_frame(new_page, tmp_path, tiny_folder, monkeypatch):
    monkeypatch.setenv("GRADIO_SERVER_NAME", "127.0.0.2")
    monkeypatch.setenv("GRADIO_SSR_MODE", "true")
    demo = runpy.run_path(ROOT / "app.py")["demo"]
    demo.services.models._loader = lambda name, progress: tiny_loader(tiny_folder)("tiny", progress)
    _, url, _ = demo.launch(server_port=free_port(), quiet=True, prevent_thread_lock=True)

    def enter(page):
        page.goto(site)
        return AppPage(page.frame("space"))

    try:
        with site_framing(url) as site:
            page = new_page()
            app = enter(page)
            app.set(max_tokens=3)
            app.send("In a frame")
            expect(enter(page).panel("Chats")).to_contain_text("In a frame")
            expect(enter(new_page()).panel("Chats")).to_contain_text("Your chats are saved here.")
    finally:
        wind_down(demo)
        demo.close(verbose=False)
