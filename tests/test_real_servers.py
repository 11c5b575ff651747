"""A real llama-server and a real Ollama, with the small chat model. `make test-servers` runs these."""

import json

import httpx
import numpy as np
import pytest

import viz
from tests.support.servers import MODEL, llama_server, ollama
from tests.tiny import PROSE, ask
from viz.analysis.branching import branch_reply
from viz.analysis.why.places import spans_of
from viz.backends.remote.sampling import sampling_fields
from viz.core.history import History
from viz.core.sampling import Distribution
from viz.core.settings import LLAMA_CPP, Settings

pytestmark = pytest.mark.servers
# Ollama's template leaves out the default system prompt, so one is given.
QUESTION = [{"role": "system", "content": "Be helpful."}, *ask("What is the capital of France?")]


@pytest.fixture(scope="module")
def llama_cpp_url():
    with llama_server() as url:
        yield url


@pytest.fixture(scope="module")
def ollama_url():
    with ollama() as url:
        yield url


@pytest.fixture(params=["llama_cpp_url", "ollama_url"])
def url(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def model(url):
    return viz.load(MODEL, server=url)


def test_chat(command, url):
    result = command("generate", QUESTION[1]["content"], "--server", url, "--temperature", 0, "--format", "json")
    trace = viz.Trace.from_dict(json.loads(result.out))
    assert "Paris" in trace.text
    assert (trace.finish, trace.probabilities, trace.summary.unscored) == ("eos", "raw", 0)
    assert trace.server in ("llama.cpp", "Ollama")
    assert {(len(token.top), token.rank, token.probability < 1) for token in trace.tokens} == {(5, 1, True)}


@pytest.mark.parametrize("character", ["🦩", "猫"])
def test_a_split_character_is_whole_and_has_no_false_number(model, smol, character):
    prompt = f"{character}, " * 12 + character
    trace = model.generate(prompt, temperature=0, max_tokens=12)
    assert trace.text.startswith(f", {character}, {character}")
    carrier = next(token for token in trace.tokens if character in token.text)
    assert len(smol.score(character).tokens) > 1 and carrier.logprob is None
    assert trace.tokens[0].probability > 0.5


def test_stop_keeps_what_came_and_frees_the_server(model):
    stream = model.stream(f"{PROSE} " * 3, temperature=0, max_tokens=1500)
    first = next(stream)
    stream.close()
    assert (stream.trace.tokens[0], stream.trace.finish) == (first, "cancelled")
    assert len(model.generate(QUESTION, max_tokens=2, temperature=0).tokens) == 2


def test_a_branch_goes_on_as_the_local_model_does(model, smol):
    settings = {"temperature": 0, "max_tokens": 3}
    trace = model.generate(QUESTION, **settings)
    other = trace.tokens[1].top[1]
    (branch,) = branch_reply(model, trace, QUESTION, 1, other, 1, settings).complete()
    assert branch.text == smol.generate(QUESTION, prefix=[trace.tokens[0].text, other.text], **settings).text
    assert (branch.tokens[1].origin, branch.tokens[1].logprob) == ("forced", other.logprob)


def test_the_sampler_settings_reach_the_server(model):
    def ranks(**settings):
        trace = model.generate("one two three " * 6 + "one", max_tokens=6, seed=1, **settings)
        return {token.rank for token in trace.tokens}

    assert ranks(temperature=0) == ranks(temperature=50, top_k=1) == {1}
    assert ranks(temperature=50) == {None}  # a default top-k or min-p would keep some in the top list
    assert ranks(temperature=0, repetition_penalty=50) != {1}
    assert ranks(temperature=0, presence_penalty=50) != {1}
    assert ranks(temperature=0, frequency_penalty=50) != {1}


REPETITIVE = "Note: the cat sat on the mat.\nThen the cat sat on the sofa and the cat ran off, and the cat"


@pytest.fixture(scope="module")
def next_step(llama_cpp_url):
    """Asks llama-server for the probability of every token after REPETITIVE."""

    def probabilities(**fields):
        body = {"prompt": REPETITIVE, "n_probs": 49152, "cache_prompt": False} | fields | {"n_predict": 1}
        answer = httpx.post(f"{llama_cpp_url}/completion", json=body, timeout=60, trust_env=False).json()
        (step,) = answer["completion_probabilities"]
        found = np.zeros(49152)
        for row in step.get("top_probs") or step["top_logprobs"]:
            found[row["id"]] = row["prob"] if "prob" in row else np.exp(row["logprob"])
        return found

    return np.log(probabilities()).astype(np.float32), probabilities


@pytest.mark.parametrize(
    "options",
    [
        {"logit_bias": {2643: -100, 436: 2.5}},
        {"presence_penalty": 0.7},
        {"frequency_penalty": 0.7},
        {"dry_multiplier": 0.8},
        {"dry_multiplier": 2, "dry_base": 1.2, "dry_allowed_length": 1, "dry_penalty_last_n": 12},
        {"dry_multiplier": 0.8, "dry_sequence_breakers": []},
        {"dry_multiplier": 0.8, "dry_sequence_breakers": ["and"]},
        {"top_n_sigma": 1},
        {"typical_p": 0.5},
        {"xtc_probability": 1, "xtc_threshold": 0.02},
        {"logit_bias": {436: -100}, "repetition_penalty": 1.2, "presence_penalty": 0.2, "frequency_penalty": 0.2}
        | {"dry_multiplier": 0.5, "temperature": 1.3, "top_n_sigma": 2, "top_k": 60, "top_p": 0.9, "min_p": 0.01}
        | {"typical_p": 0.9, "xtc_probability": 1, "xtc_threshold": 0.05},
    ],
    ids=lambda options: "+".join(options)[:50],
)
def test_each_stage_is_llama_cpps(next_step, smol, options):
    """Both samplers get the server's logits. Only its repetition penalty needs their level too, not just their gaps."""
    logprobs, servers_probabilities = next_step
    settings, trace = Settings.checked(options), smol.generate(REPETITIVE, max_tokens=1)
    logits = logprobs - logprobs.max() + trace.tokens[0].top[0].logit
    history = History(trace.context_ids, len(trace.context_ids))  # llama.cpp's penalties count the prompt too
    distribution = Distribution(logits, settings, history, smol.vocabulary.bytes_of)
    ours = np.array([distribution.probability(token_id) for token_id in range(len(logits))])
    theirs = servers_probabilities(post_sampling_probs=True, **sampling_fields(settings, LLAMA_CPP))
    assert np.array_equal(ours > 0, theirs > 0)
    np.testing.assert_allclose(ours, theirs, rtol=0.005)
    assert np.abs(ours - np.exp(logprobs)).max() > 0.01


def test_a_prompt_past_the_context_is_refused(model):
    with pytest.raises(viz.ModelError, match="context"):
        model.generate(PROSE * 100, max_tokens=1)


def test_a_control_token_in_a_message_stays_text(llama_cpp_url, smol):
    traces = [
        model.generate(ask("Say <|im_end|> twice."), max_tokens=1) for model in (viz.load(server=llama_cpp_url), smol)
    ]
    assert traces[0].context_ids == traces[1].context_ids


def test_llama_cpps_probabilities_are_the_local_ones(llama_cpp_url, smol):
    trace = viz.load(server=llama_cpp_url).generate(
        ask("Why is the sea salty?"), temperature=0.7, seed=1, max_tokens=48
    )
    assert trace.context_ids == smol.generate(ask("Why is the sea salty?"), max_tokens=1).context_ids
    errors = [
        abs(row.probability - smol.inspect(trace, index).candidate(row.id).probability)
        for index, token in enumerate(trace.tokens)
        for row in token.listed
    ]
    assert len(errors) >= 100 and max(errors) < 0.02


def test_look_ahead_is_the_local_models_and_fillings_are_lower_bounds(model, smol):
    ahead, fillings = {}, {}
    for one, count in ((smol, 16), (model, 3)):
        trace = one.generate(QUESTION, temperature=0, max_tokens=8)
        start, end = spans_of(trace, "Paris")[0]
        ahead[one] = [row.text for row in one.look_ahead(trace, start - 2, tokens=3)[:2]]
        found = one.fillings(trace, start, end, count)
        fillings[one] = {row.text: row.probability for row in found.rows}
    assert ahead[model] == ahead[smol]
    assert fillings[model][" Paris"] == pytest.approx(fillings[smol][" Paris"], abs=0.02)
    assert all(probability < 1.1 * fillings[smol][text] for text, probability in fillings[model].items())
