"""Everything that a visitor can ask a model for, through the page's events and the API. Each returns its figures."""

from contextlib import closing

import gradio_client

import viz

LINES = "Each line on its own"
STORY = "Write a long story about a lighthouse."


def api_client(client):
    """As the same visitor."""
    options = {"cookies": dict(client.cookies), "timeout": client.timeout}
    return gradio_client.Client(str(client.base_url), verbose=False, analytics_enabled=False, httpx_kwargs=options)


def notes(number):
    return f"The ferry came in at dawn. It had {number} passengers. The captain was called Smith. Who was the captain?"


def lines(number, count):
    return "\n".join(f"Line {line} of text {number} is here." for line in range(count))


def scored_answer(client, number):
    """Scores an answer to `notes`, and returns a place in it to ask about."""
    scored = client.run("text.score", text_text="The captain was Smith.", text_context=notes(number))
    return {"id": 1, "key": f"{scored.state['text_result']}/0/0", "start": 2, "end": 3}


def finding(outcome):
    return outcome.state["report"]["finding"]


def reply(client, number):
    return [client.say(f"{STORY} Make it number {number}.", settings={"max_tokens": 48, "seed": str(number)}).text]


def questions(client, number):
    place = scored_answer(client, number)
    ahead, fillings, sources = (
        finding(client.run(f"why.{name}", place)) for name in ("look_ahead", "fillings", "attribution")
    )
    return [
        *ahead["continuations"],
        *(row[name] for row in fillings["rows"] for name in ("text", "probability")),
        *(source[name] for source in sources["sources"] for name in ("text", "bits")),
    ]


def data_set(client, number):
    scored = client.run("text.score", text_text=lines(number, 8), split=LINES)
    chosen = client.run("text.score", text_text=notes(number), split="A choice after this prompt", options="Smith\nNo")
    traces, (choice,) = (viz.read(client.export(one.state["text_result"])) for one in (scored, chosen))
    return [*(trace.summary.loss for trace in traces), *choice.probabilities.values()]


def api_calls(client, number):
    with closing(api_client(client)) as api:
        written = api.predict(f"Chapter {number}. It was", {"max_tokens": 24, "seed": number}, api_name="/generate")
        scored = viz.Trace.from_dict(api.predict(notes(number), api_name="/score"))
        compared = viz.Comparison.from_dict(api.predict("Smith.", notes(number), "Who?", api_name="/compare"))
    return [written["text"], scored.summary.loss, compared.summary.mean_kl]


ERRANDS = [reply, questions, data_set, api_calls]
