"""A visitor with no browser: it raises the page's events through Gradio's queue, and reads what they draw."""

import html
import json
import re
import secrets
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import httpx
from gradio_client.utils import apply_diff

Json = dict[str, Any]


@dataclass
class Outcome:
    """What an event has sent so far."""

    patches: list[Json] = field(default_factory=list)
    outputs: Json = field(default_factory=dict)  # by elem_id
    warnings: list[str] = field(default_factory=list)
    error: str = ""
    is_finished: bool = False
    size: int = 0  # in bytes
    start: Json = field(default_factory=dict)  # the page's state before it

    def of(self, kind: str) -> list[Json]:
        return [patch for patch in self.patches if patch["type"] == kind]

    @property
    def state(self) -> Json:
        return self.start | {name: value for patch in self.of("announce") for name, value in patch["data"].items()}

    @property
    def html(self) -> str:
        return "".join(patch.get("html", "") for patch in self.patches)

    @property
    def conversation(self) -> str:
        return str(self.state["conversation"])

    @property
    def turn(self) -> str:
        return str(self.state["leaf"])

    @property
    def key(self) -> str:
        return f"{self.conversation}/{self.turn}"

    @property
    def texts(self) -> list[str]:
        """Of the messages that it drew last."""
        messages = re.split(r'<div class="message', self.of("replace")[-1]["html"])[1:]
        pieces = re.compile(r'<(?:span class="tok[ "]|div class="plain")[^>]*>((?:(?!</div>).)*?)</(?:span|div)>', re.S)
        shown = (html.unescape(re.sub("<[^>]*>", "", "".join(pieces.findall(message)))) for message in messages)
        return [text.replace("␀", "\0") for text in shown]  # HTML can't hold a null

    @property
    def text(self) -> str:
        return self.texts[-1]

    def take(self, name: str, value: Any, seen: dict[str, int]) -> None:
        is_update = isinstance(value, dict) and "__type__" in value
        log = value.get("props", {}).get("aside") if is_update else value
        if isinstance(log, str) and log.startswith('{"log"'):
            head, *lines = map(json.loads, log.split("\n")[:-1])
            self.patches += lines[max(seen.get(head["log"], 0) - head["first"], 0) :]
            seen[head["log"]] = head["first"] + len(lines)
        elif not is_update or len(value) > 1:
            self.outputs[name] = value


class Client(httpx.Client):
    """One browser, with its own cookies. Each event comes from a tab of its own, unless it names a `session`."""

    def __init__(self, url: str, model: str = "tiny") -> None:
        super().__init__(base_url=url, timeout=120, trust_env=False)
        self.model = str(model)

    @cached_property
    def config(self) -> Json:
        config: Json = self.get("config").raise_for_status().json()
        return config

    @cached_property
    def _components(self) -> dict[int, Json]:
        return {component["id"]: component["props"] for component in self.config["components"]}

    def _dependency(self, name: str) -> Json:
        return next(one for one in self.config["dependencies"] if one["api_name"] == name)

    def body(
        self, name: str, session: str, event: Json | None = None, state: Json | None = None, **fields: Any
    ) -> Json:
        """`fields` are by elem_id, with underscores for hyphens; `settings` and `what_if` are dicts of controls."""
        given = {key.replace("_", "-"): value for key, value in ({"model": self.model} | fields).items()}
        for group, prefix in (("settings", "setting"), ("what-if", "what-if")):
            given |= {f"{prefix}-{key}": value for key, value in given.pop(group, {}).items()}
        given["state"] = json.dumps(state or {})
        dependency = self._dependency(name)
        inputs = [self._components[one] for one in dependency["inputs"]]
        assert set(given) - {"model", "state"} <= {one.get("elem_id") for one in inputs}, given.keys()
        data = [given.get(one.get("elem_id", ""), one.get("value")) for one in inputs]
        return {"fn_index": dependency["id"], "data": data, "event_data": event, "session_hash": session}

    def events(self, name: str, event: Json | None = None, session: str = "", **fields: Any) -> Generator[Outcome]:
        """Yields the one outcome again as it grows."""
        session, outcome = session or secrets.token_hex(6), Outcome(start=fields.get("state") or {})
        joined = self.post("gradio_api/queue/join", json=self.body(name, session, event, **fields))
        if joined.is_error:
            outcome.error = joined.json()["error"]
            yield outcome
            return
        names = [self._components[one].get("elem_id") or str(one) for one in self._dependency(name)["outputs"]]
        values: list[Any] = []
        seen: dict[str, int] = {}
        with self.stream("GET", "gradio_api/queue/data", params={"session_hash": session}) as stream:
            for line in stream.iter_lines():
                outcome.size += len(line.encode())
                message = json.loads(line.removeprefix("data: ") or "{}")
                if message.get("event_id") != joined.json()["event_id"]:
                    continue
                if message["msg"] == "log":
                    outcome.warnings.append(html.unescape(message["log"]))
                elif message["msg"] == "process_generating":
                    data = message["output"]["data"]
                    values = list(map(apply_diff, values, data, strict=True)) if values else data
                    for output, value in zip(names, values, strict=True):
                        outcome.take(output, value, seen)
                elif message["msg"] == "process_completed":
                    outcome.is_finished = True
                    outcome.error = "" if message["success"] else html.unescape(message["output"]["error"] or "?")
                    yield outcome
                    return
                yield outcome

    def run(self, name: str, event: Json | None = None, **fields: Any) -> Outcome:
        return list(self.events(name, event, **fields))[-1]

    def say(
        self, message: str = "Hello", after: Outcome | None = None, settings: Json | None = None, **fields: Any
    ) -> Outcome:
        chosen = {"max_tokens": 12, "temperature": 1, "top_p": 1} | (settings or {})
        return self.run("replying.send", prompt=message, state=after and after.state, settings=chosen, **fields)

    def start(self, name: str, event: Json | None = None, **fields: Any) -> tuple[Outcome, Generator[Outcome]]:
        """Returns once the first tokens have come."""
        events = self.events(name, event, **fields)
        return next(outcome for outcome in events if outcome.of("tokens")), events

    def stop(self, session: str, view: str = "transcript") -> httpx.Response:
        return self.post("gradio_api/queue/join", json=self.body(f"stop.{view}", session))

    def reopen(self, conversation: str) -> Outcome:
        return self.run("browsing.reopen", state={"conversation": conversation})

    def chats(self, search: str = "") -> list[str]:
        """Their titles."""
        return [title for title, _ in self.run("chats.list_chats", search=search).outputs["saved-chats"]["choices"]]

    def upload(self, content: str | bytes, name: str = "a.txt") -> Json:
        """What a file component holds afterwards."""
        (path,) = self.post("gradio_api/upload", files={"files": (name, content)}).raise_for_status().json()
        return {"path": path, "orig_name": name, "meta": {"_type": "gradio.FileData"}}

    def download(self, outcome: Outcome) -> httpx.Response:
        return self.get(f"gradio_api/file={outcome.outputs['download']['path']}")

    def export(self, key: str, form: str = "json", **fields: Any) -> str:
        return self.download(self.run("export.save", export_subject=key, export_form=form, **fields)).text
