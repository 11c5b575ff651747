"""The conversations in use. They live in memory and are written through, so a full disk doesn't stop a chat."""

import math
import threading
import time
from contextlib import suppress
from dataclasses import replace
from weakref import WeakSet, WeakValueDictionary

from viz.core.conversation import Conversation, Turn, check_finished
from viz.core.errors import InputError, StoreError
from viz.store.database import Database, Listing, listing
from viz.store.results import ResultStore

_KEPT_OPEN = 16


class Library:
    def __init__(self, database: Database, quota: int | None = None) -> None:
        """`quota`: the bytes that each owner may keep."""
        self._database = database
        self.results = ResultStore(database)
        self._quota = quota
        self._lock = threading.RLock()
        self._open: WeakValueDictionary[str, Conversation] = WeakValueDictionary()  # all that anything still holds
        self._recent: dict[str, Conversation] = {}
        self._unsaved: dict[Conversation, set[Turn]] = {}  # to write or, if no longer in it, to delete
        self._stored: WeakSet[Conversation] = WeakSet()
        self._deleted: WeakSet[Conversation] = WeakSet()

    def search(self, owner: str, text: str = "", limit: int = 200) -> list[Listing]:
        with self._lock:
            waiting = [one for one in self._unsaved if one.owner == owner and one not in self._stored]
        unsaved = [found for one in waiting if (found := listing(one, text))]
        return unsaved + self._database.search(owner, text, limit)

    def check_room(self, owner: str) -> None:
        """Asked before work starts, so that nothing is lost: what has been made is always saved."""
        with suppress(StoreError):  # saving will say so, and the chat goes on
            if self._quota and self._database.size(owner) >= self._quota:
                raise InputError(
                    f"Your saved conversations and results have reached the limit of {self._quota / 2**20:,.0f} MB. "
                    "Export and delete some to go on."
                )

    def open(self, owner: str, conversation_id: str) -> Conversation:
        with self._lock:
            conversation = self._open.get(conversation_id)
            if conversation is not None and conversation.owner == owner and self._is_current(conversation):
                return self._remember(conversation)
        conversation = self._database.load(owner, conversation_id)
        if conversation is None:
            raise InputError("There is no such conversation. It may have been deleted.")
        with self._lock:
            self._stored.add(conversation)
            return self._remember(conversation)

    def _is_current(self, conversation: Conversation) -> bool:
        """Another copy of the app may have changed it."""
        return conversation in self._unsaved or (
            self._database.updated(conversation.owner, conversation.id) == conversation.updated
        )

    def _remember(self, conversation: Conversation) -> Conversation:
        self._recent.pop(conversation.id, None)
        self._open[conversation.id] = self._recent[conversation.id] = conversation
        if len(self._recent) > _KEPT_OPEN:
            del self._recent[next(iter(self._recent))]
        return conversation

    def save(self, conversation: Conversation, *turns: Turn, keep_place: bool = False) -> None:
        """Write these turns, and any that an earlier call couldn't write. `keep_place`: in the list of chats."""
        with self._lock:
            if conversation in self._deleted:
                return
            if conversation.id not in self._open:
                self._remember(conversation)
            self._unsaved.setdefault(conversation, set()).update(turns)
            self._write(conversation, keep_place=keep_place)
            with suppress(StoreError):  # another conversation's trouble isn't this one's
                self.flush()

    def flush(self) -> None:
        with self._lock:
            for conversation in list(self._unsaved):
                self._write(conversation)

    def _write(self, conversation: Conversation, *, keep_place: bool = False) -> None:
        is_new = conversation not in self._stored
        stored = conversation.updated if is_new else self._database.updated(conversation.owner, conversation.id)
        if stored is None:  # another copy of the app deleted it
            self._forget(conversation)
            return
        was_current = stored == conversation.updated
        now = math.nextafter(stored, math.inf) if keep_place else time.time()  # another copy must see a change
        if not was_current:
            self._give_way(conversation)
        changed = self._unsaved[conversation]
        turns = [turn for turn in list(conversation.turns.values()) if turn in changed]
        removed = [turn for turn in changed if turn.id not in conversation.turns]
        self._database.save(replace(conversation, updated=now), turns, removed, is_new=is_new)
        if was_current:  # otherwise the next `open` has to read the other copy's turns
            conversation.updated = now
        self._stored.add(conversation)
        del self._unsaved[conversation]

    def _give_way(self, conversation: Conversation) -> None:
        """To another copy of the app: what it deleted stays deleted, and what it may have built on stays as it is."""
        stored = self._database.turn_ids(conversation.id)
        for turn in list(conversation.turns.values()):
            if turn.id not in conversation.turns:
                continue
            if turn.id not in stored and turn in self._database.stored:
                conversation.remove(turn.id)
            elif turn.id in stored and turn.role == "assistant" and turn in self._unsaved[conversation]:
                conversation.give_new_id(turn)
                self._database.stored.pop(turn, None)

    def rename(self, conversation: Conversation, title: str) -> None:
        with self._lock:
            self._database.rename(conversation.id, title)
            conversation.typed_title = title
            self.save(conversation)

    def delete_branch(self, conversation: Conversation, turn_id: str) -> None:
        """Erase that turn and all below it."""
        with self._lock:
            for turn in conversation.subtree(turn_id):
                check_finished(turn)
            self.save(conversation, *conversation.remove(turn_id))

    def delete(self, owner: str, conversation_id: str) -> None:
        with self._lock:
            self._database.delete(owner, conversation_id)
            conversation = self._open.get(conversation_id)
            if conversation is not None and conversation.owner == owner:
                self._forget(conversation)

    def _forget(self, conversation: Conversation) -> None:
        self._deleted.add(conversation)
        self._unsaved.pop(conversation, None)
        self._recent.pop(conversation.id, None)
        self._open.pop(conversation.id, None)
