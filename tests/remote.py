"""Scripted servers for the tests, among them one that answers as vLLM does, from a local model."""

import json
import math
from contextlib import contextmanager

from jinja2 import TemplateError

import viz
from tests.support.stand_in import Answer, delta, entry, openai, stand_in

DONE = b"data: [DONE]"
HALF, QUARTER = math.log(0.5), math.log(0.25)
HI = delta("Hi", entry("Hi", HALF, ("Yo", QUARTER)))
END = delta("", finish="stop")
CHAT = {
    "model": "saved",
    "choices": [
        {"message": {"content": "Hi"}, "logprobs": HI["choices"][0]["logprobs"], "index": 0, "finish_reason": "stop"}
    ],
}
LEGACY = {
    "choices": [
        {
            "text": "Hi",
            "logprobs": {"tokens": ["Hi"], "token_logprobs": [HALF], "top_logprobs": [{"Yo": QUARTER, "Hi": HALF}]},
            "finish_reason": "length",
        }
    ]
}


def refusal(status, message="no", **headers):
    return Answer({"error": {"message": message}}, status=status, headers={"Retry-After": "0"} | headers)


@contextmanager
def answering(*answers):
    """A model on an OpenAI-compatible server that gives these answers in turn, and that server."""
    waiting = iter(answers)
    with stand_in(openai(lambda body: next(waiting))) as server:
        yield viz.load(server=server.url), server


def completions(server):
    return [request for request in server.received if request.path.endswith("completions")]


def vllm(model, max_model_len=2048):
    tokenizer = model.vocabulary.tokenizer

    def tokenize(body):
        if "messages" in body:
            for call in (call for message in body["messages"] for call in message.get("tool_calls", ())):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
            options = {"tools": body.get("tools"), **body.get("chat_template_kwargs", {})}
            return tokenizer.apply_chat_template(
                body["messages"], add_generation_prompt=body["add_generation_prompt"], return_dict=False, **options
            )
        return tokenizer.encode(body["prompt"], add_special_tokens=body["add_special_tokens"])

    def score(body):
        first, *rest = body["prompt"]
        trace = model.generate([first], prefix=rest, max_tokens=0, alternatives=body["prompt_logprobs"])
        rows = [
            {
                row.id: {"logprob": row.logprob, "rank": rank, "decoded_token": row.text}
                for rank, row in [(token.rank, token), *enumerate(token.top, 1)]
            }
            for token in trace.tokens
        ]
        return Answer({"choices": [{"prompt_logprobs": [None, *rows]}]})

    def chunks(body):
        """The legacy shape: the chosen token first, and equal strings merged."""
        sampling = {name: body[name] for name in ("max_tokens", "temperature", "top_p", "seed") if name in body}
        trace = model.generate(body["prompt"], alternatives=body["logprobs"], **sampling)
        name = (lambda row: f"token_id:{row.id}") if body.get("return_tokens_as_token_ids") else (lambda row: row.text)
        for token in trace.tokens:
            top = {name(row): row.logprob for row in (token, *token.top) if row is token or row.id != token.id}
            logprobs = {"tokens": [name(token)], "token_logprobs": [token.logprob], "top_logprobs": [top]}
            finish = {"eos": "stop"}.get(trace.finish, "length") if token is trace.tokens[-1] else None
            choice = {"index": 0, "text": token.text, "logprobs": logprobs, "token_ids": [token.id]}
            yield {"choices": [choice | {"finish_reason": finish}]}

    def script(path, body):
        if path == "/v1/models":
            return Answer({"data": [{"id": "served", "owned_by": "vllm", "max_model_len": max_model_len}]})
        if path == "/tokenize":
            try:
                return Answer({"tokens": tokenize(body)})
            except TemplateError as error:
                return refusal(400, str(error))
        if path == "/detokenize":
            return Answer({"prompt": tokenizer.decode(body["tokens"])})
        if len(body["prompt"]) + body["max_tokens"] > max_model_len:
            return Answer({"error": {"message": "maximum context length", "code": 400}}, status=400)
        if "prompt_logprobs" in body:
            return score(body)
        return Answer(events=[*chunks(body), DONE]) if body.get("stream") else Answer(next(chunks(body)))

    return script
