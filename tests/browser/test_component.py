"""viz.TokenView in other people's apps."""

import runpy
from contextlib import contextmanager
from itertools import pairwise

import gradio as gr
import pytest
from playwright.sync_api import expect

import viz
from tests.browser.pages import Viewer
from tests.serving import tiny_loader
from tests.support.programs import ROOT
from tests.support.servers import free_port
from tests.tiny import PROSE, ask
from viz.ui.patches import Log, Replace


@contextmanager
def showing(demo, new_page, **options):
    _, url, _ = demo.launch(server_port=free_port(), quiet=True, prevent_thread_lock=True, run_history=False)
    viewer = Viewer(new_page(**options))
    try:
        viewer.page.goto(url)
        yield viewer
    finally:
        viewer.page.close()
        demo.close(verbose=False)


@pytest.fixture
def example(monkeypatch, tiny_folder):
    """Runs one with a tiny model, and keeps the streams that it starts."""
    model = tiny_loader(tiny_folder)("slow", None)
    stream = model.stream

    def run(name):
        monkeypatch.setattr(viz, "load", lambda name: model)
        return runpy.run_path(ROOT / "examples" / name)["demo"]

    run.streams, run.model = [], model
    model.stream = lambda *arguments, **options: run.streams.append(stream(*arguments, **options)) or run.streams[-1]
    return run


def text_of(view):
    return "".join(view.locator(".tok").all_text_contents())


def test_the_example_with_blocks(example, new_page):
    with showing(example("blocks.py"), new_page) as viewer:
        view = viewer.page.locator(".view")
        viewer.page.get_by_label("Prompt").press("Enter")
        expect(viewer.tokens.first).to_be_visible()
        expect(view).to_contain_text("40 tokens")
        first = example.streams[0].trace
        assert text_of(view) == first.text
        view.locator(".body").press("Home")
        expect(viewer.dropdown.locator(".footer")).to_have_text("Click a row to branch")
        viewer.page.keyboard.press("2")
        expect(view).to_contain_text("41 tokens")
        assert example.streams[1].trace.ids[0] == first.tokens[0].top[1].id


def test_the_example_with_a_chat_interface(example, new_page):
    with showing(example("chat_interface.py"), new_page) as viewer:
        views = viewer.page.locator(".view")
        for number, message in enumerate(["One", "Two"]):
            viewer.page.get_by_role("textbox").fill(message)
            viewer.page.keyboard.press("Enter")
            expect(views.nth(number)).to_contain_text("40 tokens")
            expect(viewer.page.locator(".submit-button")).to_be_visible()
        first, second = (stream.trace for stream in example.streams)
        assert [text_of(views.nth(number)) for number in range(2)] == [first.text, second.text]
        prompt = [*ask("One"), first.as_message(), *ask("Two")]
        assert second.context_ids == example.model.generate(prompt, max_tokens=1).context_ids
        viewer.hover(views.last.locator(".tok", has_text="e").first)
        expect(viewer.page.locator("[role=tooltip] [data-row]")).to_have_count(0)  # nothing listens for a branch
        expect(viewer.dropdown.locator("td").first).to_have_css("border-top-width", "0px")
        expect(viewer.dropdown.locator("table")).to_have_css("padding-left", "0px")


def test_views_on_one_page_keep_to_themselves(new_page, tiny):
    def heard(event: gr.SelectData):
        return f"{event._data['trace']} {event.index} {event.value}"

    traces = tiny.score_many(["The ferry", "<b>The</b> harbour ${1} {{x}}"])
    with gr.Blocks(analytics_enabled=False) as demo:
        several = viz.TokenView(traces, elem_id="several")
        viz.TokenView(viz.compare("The harbour", tiny, context="One", context_b="Two"), elem_id="compared")
        several.select(heard, None, gr.Textbox(label="Heard"))
    with showing(demo, new_page) as viewer:
        several, compared = viewer.page.locator("#several"), viewer.page.locator("#compared")
        expect(compared.locator("[name=scale]")).to_have_value("difference")
        assert text_of(several) == "".join(trace.text for trace in traces)
        several.locator("[name=scale]").select_option("rank")
        expect(compared.locator(".view")).to_have_attribute("data-scale", "difference")
        viewer.hover(compared.locator(".tok").nth(1))
        expect(viewer.dropdown.locator("table")).to_have_count(2)
        viewer.hover(several.locator(".tok").nth(1))
        expect(viewer.dropdown.locator("table")).to_have_count(1)
        viewer.page.keyboard.press("Escape")
        several.locator(".passage").last.locator(".tok").nth(1).click()
        expect(viewer.page.get_by_label("Heard")).to_have_value("1 1 b")


def test_a_growing_trace_only_adds_to_the_value(tiny_folder):
    view = viz.TokenView()
    stream = tiny_loader(tiny_folder)("tiny", None).stream(PROSE, max_tokens=30, seed=1)
    values = [view.postprocess(stream.trace) for _ in stream if stream.trace.growth]
    assert len(set(values)) > 10
    assert all(later.startswith(earlier) for earlier, later in pairwise(values))
    with pytest.raises(viz.InputError, match="not text"):
        view.postprocess("<img src=x>")
    with pytest.raises(viz.InputError, match="a list of traces"):
        view.postprocess(stream.trace.tokens[0])


def test_a_long_stream_keeps_its_value_short_and_loses_nothing(new_page):
    sizes = []

    def count():
        log = Log()
        for number in range(150):
            html = f'<i data-id="{number}" title="{"x" * 10_000}">{number} </i>'
            log.add(Replace(html, after=str(number - 1) if number else None))
            sizes.append(len(value := log.value()))
            yield value

    with gr.Blocks(analytics_enabled=False) as demo:
        demo.load(count, None, viz.TokenView())
    with showing(demo, new_page) as viewer:
        expect(viewer.page.locator(".view .content")).to_have_text(" ".join(map(str, range(150))))
    assert max(sizes) < 400_000
