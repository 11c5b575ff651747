import nbformat
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from playwright.sync_api import expect

import viz

MARKUP = '</script><img src=x onerror="f()"> {{x}}'


def test_two_traces_in_an_executed_notebook(tiny, tmp_path, new_page):
    viz.save(tiny.score_many(["The harbour", MARKUP], bos=True), tmp_path / "traces.json")
    cells = ["import viz; first, second = viz.read('traces.json')", "first", "second"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    html, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)
    page = new_page()
    page.set_content(f'<style>.tok {{ opacity: 0 }}</style><p class="tokenhue"><b class="tok">outside</b></p>{html}')

    first, second = page.locator(".tokenhue.cell").all()
    expect(second.locator(".body")).to_have_text(MARKUP)
    expect(first.locator(".tok").first).to_have_css("opacity", "1")
    expect(page.get_by_text("outside", exact=True)).to_have_css("font-family", '"Times New Roman"')
    first.locator("[name=scale]").select_option("off")
    expect(second).to_have_attribute("data-scale", "probability")
    second.locator(".tok").first.hover()
    expect(second.get_by_role("tooltip")).to_contain_text("Perplexity")
    expect(first.get_by_role("tooltip")).to_be_hidden()
