"""Stand-ins that refuse what hosted services and gateways refuse, in their words."""

import pytest

import viz
from tests.remote import CHAT, DONE, END, HI, completions, refusal
from tests.support.stand_in import Answer, delta, openai, stand_in
from tests.tiny import ask
from viz.backends.remote.address import Address

GOOD = Answer(events=[HI, END, DONE])


def gemini(body):
    unknown = [name for name in ("frequency_penalty", "logit_bias", "seed") if name in body]
    message = "\n".join(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.' for name in unknown)
    return Answer([{"error": {"code": 400, "message": message}}], status=400) if unknown else GOOD


def reasoning_model(body):
    if "max_tokens" in body:
        return refusal(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
    if "top_p" in body:
        return refusal(400, "Unsupported parameter: 'top_p' is not supported with this model.")
    if body.get("reasoning_effort") != "none":
        return refusal(403, "You are not allowed to request logprobs from this model")
    return GOOD


def test_a_refused_seed_is_left_out_from_then_on_and_the_replies_say_so():
    with stand_in(openai(gemini)) as server:
        model = viz.load(server=server.url)
        traces = [model.generate(ask("Hello"), temperature=0, seed=0) for _ in range(2)]
    assert ["seed" in request.body for request in completions(server)] == [True, False, False]
    assert completions(server)[-1].body.items() >= {"temperature": 0, "top_p": 1}.items()
    assert {trace.text for trace in traces} == {"Hi"}
    assert {trace.notes for trace in traces} == {("The server doesn't take seed, so it made its own choice.",)}


def test_a_setting_that_was_asked_for_is_never_left_out():
    with stand_in(openai(gemini)) as server, pytest.raises(viz.ModelError, match='Unknown name "frequency_penalty"'):
        viz.load(server=server.url).generate(ask("Hello"), frequency_penalty=0.5)
    assert [request.body["frequency_penalty"] for request in completions(server)] == [0.5, 0.5]


def test_a_reasoning_model():
    with stand_in(openai(reasoning_model)) as server:
        with pytest.raises(viz.ModelError, match=r"403\): You are not allowed to request logprobs.*reasoning_effort"):
            viz.load(server=server.url).generate(ask("Hello"))
        model = viz.load(server=server.url, extra_body={"reasoning_effort": "none"})
        assert model.generate(ask("Hello"), max_tokens=9).text == "Hi"
        assert completions(server)[-1].body["max_completion_tokens"] == 9
        with pytest.raises(viz.ModelError, match="'top_p' is not supported"):
            model.generate(ask("Hello"), top_p=0.9)


def test_a_refusal_that_only_mentions_a_field_teaches_nothing():
    answers = iter([refusal(400, "'max_tokens' or 'max_completion_tokens' is too large")] * 2 + [GOOD])
    with stand_in(openai(lambda body: next(answers))) as server:
        model = viz.load(server=server.url)
        with pytest.raises(viz.ModelError, match="too large"):
            model.generate(ask("Hello"), max_tokens=10**6)
        model.generate(ask("Hello"), max_tokens=9)
    assert completions(server)[-1].body["max_tokens"] == 9


def test_an_azure_deployment(monkeypatch):
    monkeypatch.setenv("TOKENHUE_API_KEY", "azure-key")
    route = "/openai/deployments/mine/chat/completions?api-version=2024-10-21"
    with stand_in(lambda path, body: GOOD if path == route else refusal(404)) as server:
        trace = viz.load(server=server.url + route).generate(ask("Hello"))
        assert Address(server.url + route).headers["api-key"] == "azure-key"
        with pytest.raises(viz.InputError, match="any query but api-version"):
            viz.load(server=f"{server.url}{route}&key=secret")
    assert (trace.model, trace.text) == ("mine", "Hi")


def listing(answer, reply=GOOD):
    def script(path, body):
        return {"/v1/models": answer, "/v1/chat/completions": reply}.get(path, refusal(404))

    return stand_in(script)


def test_models_listed_as_a_bare_array():
    with listing(Answer([{"id": "first", "organization": "Meta"}, {"id": "second"}])) as server:
        assert viz.load(server=server.url).name == "first"


@pytest.mark.parametrize("status", [400, 401, 403, 404, 500, 200])
def test_a_failing_list_matters_only_if_no_model_is_named(status):
    with listing(refusal(status, "missing scope")) as server:
        assert viz.load("named", server=server.url).generate(ask("Hello")).text == "Hi"
        with pytest.raises(viz.ModelError, match="lists no models" if status == 404 else "missing scope"):
            viz.load(server=server.url)


def test_openrouter_is_held_to_the_parameters():
    parameters = ["max_tokens", "temperature", "top_p", "logprobs", "top_logprobs"]
    with listing(Answer({"data": [{"id": "org/model", "supported_parameters": parameters}]})) as server:
        viz.load(server=server.url, extra_body={"provider": {"only": ["one"]}}).generate(ask("Hello"))
    (request,) = completions(server)
    assert request.body["provider"] == {"require_parameters": True, "only": ["one"]}
    assert request.body.keys() == {"model", "messages", "stream", "provider", *parameters}


def test_a_server_that_gives_logprobs_only_unstreamed():
    with stand_in(openai(lambda body: Answer(events=[delta("Hi"), END]) if body["stream"] else Answer(CHAT))) as server:
        with pytest.raises(viz.ModelError, match='"stream": false'):
            viz.load(server=server.url).generate(ask("Hello"))
        trace = viz.load(server=server.url, extra_body={"stream": False}).generate(ask("Hello"))
    assert [(token.text, token.probability) for token in trace.tokens] == [("Hi", 0.5)]


@pytest.mark.parametrize(("owner", "kind"), [("vllm", "vLLM"), ("llamacpp", "llama.cpp")])
def test_a_gateway_without_tokenize(owner, kind):
    with listing(Answer({"data": [{"id": "served", "owned_by": owner}]})) as server:
        model = viz.load(server=server.url)
        trace = model.generate(ask("Hello"), top_k=3)
    assert (trace.text, trace.server, trace.probabilities) == ("Hi", kind, "raw")
    assert completions(server)[0].body["top_k"] == 3
    with pytest.raises(viz.ModelError, match="/tokenize"):
        model.generate(ask("Hello"), prefix=["Yo"])


def test_the_extra_body_adds_replaces_and_removes():
    with stand_in(openai(lambda body: GOOD)) as server:
        model = viz.load(server=server.url, extra_body={"top_k": 5, "temperature": 0.3, "seed": None})
        trace = model.generate(ask("Hello"))
    body = completions(server)[0].body
    assert (body["top_k"], body["temperature"], "seed" in body) == (5, 0.3, False)
    assert trace.notes == ("The extra body overrides the settings for temperature, seed.",)


@pytest.mark.parametrize("extra_body", ["{}", [1], {"a": float("nan")}, {"a": object()}])
def test_a_bad_extra_body(extra_body):
    with stand_in(openai(lambda body: GOOD)) as server, pytest.raises(viz.InputError, match="must be a JSON object"):
        viz.load(server=server.url, extra_body=extra_body)


def test_an_extra_body_needs_a_server():
    with pytest.raises(viz.InputError, match="Name the server"):
        viz.load("org/model", extra_body={"a": 1})


def test_the_command_takes_an_extra_body(command):
    with stand_in(openai(reasoning_model)) as server:
        arguments = ("generate", "Hello", "--server", server.url, "--extra-body")
        assert command(*arguments, '{"reasoning_effort": "none"}').out == "Hi\n"
        assert "takes a JSON object" in command(*arguments, "{reasoning_effort: none}").err
