"""The endpoints, through gradio_client."""

import pytest
from gradio_client import Client
from gradio_client.exceptions import AppError

import viz
from tests.serving import serving, tiny_loader, wait_until
from tests.tiny import PROSE, ask

API_REFUSALS = [
    ("/generate", ["Hi", {"max_tokens": 16_385}], "at most 16,384"),
    ("/generate", ["Hi", {"temprature": 1}], "Did you mean temperature"),
    ("/generate", ["Hi", "hot"], "must be a dict"),
    ("/generate", [7], "must be text"),
    ("/generate", [ask("a" * 1_000_001)], "the limit is 1,000,000"),
    ("/score", ["é" * (2**20 + 1)], "limit of 2 MB"),
    ("/compare", ["Hi"], "Both sides are the same"),
    ("/generate", [ask("a") * 1001], "at most 1,000 messages"),
    ("/score", ["1" * 500_001], "takes 500,000"),
    ("/compare", ["1" * 500_001, "One", "Two"], "takes 500,000"),
]


@pytest.fixture(scope="module")
def api(running):
    client = Client(running.url, verbose=False, analytics_enabled=False)
    yield client
    client.close()


def test_only_three_endpoints_are_listed(api):
    listed = api.view_api(return_format="dict")
    assert (list(listed["named_endpoints"]), listed["unnamed_endpoints"]) == (["/generate", "/score", "/compare"], {})


@pytest.mark.parametrize("prompt", ["The harbour", ask("Hi")], ids=["text", "messages"])
def test_generate_streams_what_python_gives(api, running, prompt):
    settings = {"max_tokens": 30, "seed": 3, "top_k": 40, "prefix": " was"}
    job = api.submit(prompt, settings, "slow", api_name="/generate")
    traces = [viz.Trace.from_dict(data) for data in job]
    expected = running.app.models.loaded("slow").generate(prompt, **settings)
    assert (traces[-1].ids, traces[-1].finish) == (expected.ids, "length")
    assert 0 < len(traces[0].tokens) < len(expected.tokens)
    assert all(trace.ids == expected.ids[: len(trace.ids)] for trace in traces)


def test_cancelling_stops_the_reply(api, running):
    job = api.submit("Hi", {"max_tokens": 2000}, "slow", api_name="/generate")
    next(job)
    job.cancel()
    wait_until(lambda: not running.app.running.tickets)
    assert len(job.outputs()[-1]["tokens"]) < 1000


def test_score_and_compare_give_what_python_gives(api, tiny):
    scored = viz.Trace.from_dict(api.predict("harbour\n", "The", api_name="/score"))
    assert scored.text == " harbour\n"
    assert scored.summary.perplexity == pytest.approx(tiny.score("harbour\n", "The").summary.perplexity, rel=1e-4)
    compared = viz.Comparison.from_dict(api.predict(PROSE, "One", "Two", api_name="/compare"))
    expected = viz.compare(PROSE, tiny, context="One", context_b="Two")
    assert compared.summary.mean_kl == pytest.approx(expected.summary.mean_kl, rel=1e-3)


@pytest.mark.parametrize(("name", "arguments", "message"), API_REFUSALS, ids=range(len(API_REFUSALS)))
def test_the_pages_limits_hold(api, name, arguments, message):
    with pytest.raises(AppError, match=message):
        api.predict(*arguments, api_name=name)


def test_it_needs_the_login_and_has_only_the_named_models(tmp_path, tiny_folder):
    with serving(tmp_path, tiny_loader(tiny_folder), auth=[("first", "one")]) as running:
        with pytest.raises(ValueError, match="credentials"):
            Client(running.url, verbose=False, analytics_enabled=False)
        client = Client(running.url, auth=("first", "one"), verbose=False, analytics_enabled=False)
        assert client.predict("The harbour", api_name="/score")["text"] == "The harbour"
        with pytest.raises(AppError, match="doesn't offer"):
            client.predict("Hi", model=str(tiny_folder), api_name="/score")
        client.close()
