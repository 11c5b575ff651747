"""The ways in which servers spell a token's bytes, when they give only a string for it."""

import re
from collections.abc import Callable

Spelling = Callable[[bytes], bytes]  # from the string's UTF-8 to the token's bytes

_ESCAPED_BYTE = re.compile(rb"\\x([0-9a-f]{2})")
_ESCAPED_TOKEN = re.compile(rb"bytes:.|.*\\x[89a-f][0-9a-f]", re.DOTALL)
_BYTE_TOKEN = re.compile(rb"<0x([0-9A-F]{2})>")
# A byte-level vocabulary writes a printable byte as its Latin-1 character, and the others in turn from U+0100.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
_BYTE_OF_CHARACTER = {
    chr(0x100 + _UNPRINTABLE.index(byte) if byte in _UNPRINTABLE else byte): byte for byte in range(0x100)
}


def unescaped(data: bytes) -> bytes:
    r"""A part of a character, as OpenAI (`bytes:\xe2\x80`) or SentencePiece (`<0xE2>`) writes it."""
    if byte := _BYTE_TOKEN.fullmatch(data):
        return bytes.fromhex(byte[1].decode())
    if not _ESCAPED_TOKEN.match(data):
        return data
    return _ESCAPED_BYTE.sub(lambda byte: bytes.fromhex(byte[1].decode()), data.removeprefix(b"bytes:"))


def _byte_level(data: bytes) -> bytes:
    """As in GPT-2's vocabulary, where a space is Ġ."""
    try:
        return bytes(_BYTE_OF_CHARACTER[character] for character in data.decode())
    except KeyError, UnicodeDecodeError:  # an added token
        return data


def _sentencepiece(data: bytes) -> bytes:
    return data.replace("▁".encode(), b" ")


def _latin_1(data: bytes) -> bytes:
    """SGLang's spelling of a part of a character. Its other tokens are plain."""
    try:
        return data.decode().encode("latin-1")
    except UnicodeError:
        return data


OF_PART_OF_CHARACTER = (_byte_level, _latin_1)


def vocabulary_spelling(tokens: list[bytes], text: bytes) -> Spelling | None:
    """Told by a vocabulary's mark for white space, where the tokens have it and the text doesn't."""
    joined = b"".join(tokens)
    marks = {"▁": _sentencepiece, "Ġ": _byte_level, "Ċ": _byte_level}
    return next((marks[mark] for mark in marks if mark.encode() in joined and mark.encode() not in text), None)
