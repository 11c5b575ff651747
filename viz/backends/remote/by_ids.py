"""Servers that take token ids, so that a branch goes on from exactly the tokens that were kept."""

from abc import abstractmethod
from contextlib import suppress
from dataclasses import replace

from pydantic import AliasChoices, BaseModel, Field

from viz.backends.probes import ASKED_FOR_AN_ANSWER
from viz.backends.remote.connection import Body, RefusedError
from viz.backends.remote.model import RemoteModel, Request, is_alternative_without_id, typed_token
from viz.backends.remote.tasks import result_of
from viz.backends.thinking import NO_SWITCH, ThinkingSwitch, Variables, find_switch
from viz.core.errors import InputError
from viz.core.parts import PROMPT_END_TOKENS
from viz.core.prompt import CheckedPrompt, Message, Prefix, check_text
from viz.core.tokens import Token

_ANCHOR = "\n"  # put first, so that a tokenizer's added space doesn't land on the text
_MOST_SPELLED = 64  # tokens, as each takes a request; longer text is shown as one piece
_RETOKENISED = "The server gave no ids for part of the kept text, so that part was tokenised again."


class Tokens(BaseModel):
    tokens: list[int]


class Text(BaseModel):
    text: str = Field(validation_alias=AliasChoices("prompt", "content"))


class ByIds(RemoteModel):
    @abstractmethod
    async def _encode(self, text: str, *, is_whole: bool) -> list[int]:
        """If `is_whole`, with the BOS token that the tokenizer adds to a prompt."""

    @abstractmethod
    async def _encode_chat(self, messages: list[Message]) -> list[int]: ...

    @abstractmethod
    def _completion(self, ids: list[int], alternatives: int) -> tuple[str, Body]: ...

    def can_tokenize(self) -> bool:
        """A gateway may pass on only the routes of OpenAI's API. A failure that may pass doesn't count."""
        try:
            result_of(self._encode(_ANCHOR, is_whole=False))
        except RefusedError as refusal:
            return refusal.status in (408, 429, 500, 502, 503, 504)
        except InputError:  # something else answered
            return False
        return True

    def has_thinking_switch(self) -> bool:
        def prompt_with(variables: Variables) -> list[int]:
            self.thinking_switch = ThinkingSwitch(variables, variables)
            return result_of(self._encode_chat(ASKED_FOR_AN_ANSWER))

        self.thinking_switch = find_switch(prompt_with, RefusedError, InputError)  # a base model has no template
        return self.thinking_switch is not NO_SWITCH

    async def _decode(self, ids: list[int]) -> str:
        return (await self._ask("detokenize", {"tokens": ids}, Text)).text

    async def _render(self, messages: list[Message]) -> str:
        return await self._decode(await self._encode_chat(messages))

    async def _id_of_alternative(self, history: list[int], token: Token) -> list[int]:
        return await self._encode_continuation(token.text)

    async def _encode_prompt(self, prompt: CheckedPrompt) -> list[int]:
        if isinstance(prompt, tuple):
            return list(prompt)
        return await self._encode(prompt, is_whole=True) if isinstance(prompt, str) else await self._encode_chat(prompt)

    async def _encode_continuation(self, text: str) -> list[int]:
        anchor, ids = await self._encode(_ANCHOR, is_whole=False), await self._encode(_ANCHOR + text, is_whole=False)
        return ids[len(anchor) :] if ids[: len(anchor)] == anchor else await self._encode(text, is_whole=False)

    async def _request(self, prompt: CheckedPrompt, prefix: Prefix, alternatives: int) -> Request:
        context = await self._encode_prompt(prompt)
        ids, tokens, notes = list(context), [], set()
        for part in prefix:
            if isinstance(part, Token) and is_alternative_without_id(part):
                new = await self._id_of_alternative(ids, part)
                tokens.append(replace(part, id=new[0]) if len(new) == 1 else part)
            elif isinstance(part, Token):
                new = await self._encode_continuation(part.text) if part.id is None else [part.id]
                if part.id is None:
                    notes.add(_RETOKENISED)
                tokens.append(part)
            elif isinstance(part, str | int):
                new = await self._encode_continuation(check_text(part)) if isinstance(part, str) else [part]
                tokens += await self._spell(ids, new)
            else:
                raise InputError(f"A prefix holds token ids, text or recorded tokens, not {part!r:.40}.")
            ids += new
        if not ids:
            raise InputError("The prompt is empty.")
        room = self.context_length - len(ids) if self.context_length else None
        end = prompt if isinstance(prompt, str) else await self._prompt_end(context)
        return Request(*self._completion(ids, alternatives), tokens, tuple(context), tuple(notes), room, end)

    async def _prompt_end(self, ids: list[int]) -> str:
        """A gateway may pass on /tokenize alone. The reply's own marks then have to tell where its reasoning is."""
        with suppress(RefusedError):
            return await self._decode(ids[-PROMPT_END_TOKENS:])
        return ""

    async def _spell(self, history: list[int], ids: list[int]) -> list[Token]:
        """Forced tokens, with no numbers. Each is decoded after those before, to keep spaces and characters whole."""
        if len(ids) > _MOST_SPELLED:
            return [typed_token(await self._decode(ids))]
        known, tokens = history[-8:], []
        said = (await self._decode(known)).rstrip("\ufffd")
        for token_id in ids:
            known = [*known, token_id]
            text = (await self._decode(known)).rstrip("\ufffd")[len(said) :]
            tokens.append(Token(id=token_id, text=text, bytes=text.encode(errors="replace"), origin="forced"))
            said += text
        return tokens
