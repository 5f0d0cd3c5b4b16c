"""The text in a calibration file: plain, or JSON and JSON Lines with texts or chats, and perhaps gzipped."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from tt_tensor.arguments import naming, show
from tt_tensor.errors import FormatError
from tt_tensor.weights.documents import decode_text, read_bytes, syntax_error

_MOST_BYTES = 256 << 20
_GZIP = b"\x1f\x8b"
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv")
# An object with a quoted key, alone or in lists, or a list of strings.
_JSON_START = re.compile(r"""[\s\[]*\{\s*["'][^\n"']*["']\s*:|\[\s*"(?:[^"\\\n]|\\.){0,100000}"\s*[,\]]""")
_SAMPLED_CHARACTERS = 1 << 20
_SPACE = re.compile(r"[\s\ufeff]*")  # files that were joined keep their byte order marks
_SURROGATE = re.compile("[\ud800-\udfff]")
_FORMS = 'give each record either a "text" or a list of chat "messages"'
# Some templates print today's date. A run must get the same tokens when it goes on tomorrow.
_FIXED_DATE = "{% macro strftime_now(format) %}1 January 2025{% endmacro %}"


def read_text(path: str, tokenizer: Any) -> str:
    """Records are joined by newlines. A chat is written out by the tokenizer's template, if it has one."""
    text = decode_text(_unpacked(read_bytes(path, _MOST_BYTES)), _MOST_BYTES)
    suffix = PurePath(path.lower().removesuffix(".gz")).suffix
    if suffix in _TABLE_SUFFIXES:
        raise FormatError('it is a table; save the column that you mean as plain text, or as "text" in JSON Lines')
    if suffix in _JSON_SUFFIXES or _looks_like_json(text):
        text = "\n".join(_texts(text, tokenizer))
        text = _SURROGATE.sub("\ufffd", text)  # half of an emoji, where a record was cut short
    return text.strip()


def _unpacked(data: bytes) -> bytes:
    if not data.startswith(_GZIP) or len(data) > _MOST_BYTES:
        return data
    try:
        with gzip.open(io.BytesIO(data)) as file:
            return file.read(_MOST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise FormatError(f"it is a damaged gzip file ({error}); copy it again") from None


def _looks_like_json(text: str) -> bool:
    """It does if it starts so, or if most lines do, as below a title."""
    sample = text[:_SAMPLED_CHARACTERS].lstrip()
    lines = [line for line in sample.split("\n") if line.strip()]
    records = sum(bool(_JSON_START.match(line)) for line in lines)
    return bool(_JSON_START.match(sample)) or 2 * records > len(lines)


def _texts(text: str, tokenizer: Any) -> Iterator[str]:
    records = (record for value in _values(text) for record in _records(value))
    for number, record in enumerate(records, 1):
        with naming(f"record {number}"):
            found = _text_of(record, tokenizer)
        yield found


def _values(text: str) -> Iterator[Any]:
    """The JSON values that follow each other. There is one in a JSON file, and one for each line in JSON Lines."""
    decoder = json.JSONDecoder()
    end = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        try:
            value, end = decoder.raw_decode(text, space.end())
        except (ValueError, RecursionError) as error:
            problem = syntax_error("JSON", text, error)
            raise FormatError(f"{problem}; correct it, or save only the text, in a .txt file") from None
        yield value


def _records(value: Any) -> list[Any]:
    if isinstance(value, list) and not _is_chat(value):
        return value
    if isinstance(value, dict) and isinstance(value.get("text"), list) and "messages" not in value:  # a column
        return list(value["text"])
    return [value]


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and all(
        isinstance(each, dict) and "role" in each and "content" in each for each in value
    )


def _text_of(record: Any, tokenizer: Any) -> str:
    if isinstance(record, str):
        return record
    if _is_chat(record):
        return _chat_text(record, tokenizer)
    if not isinstance(record, dict):
        raise FormatError(f"it is {show(record)}; {_FORMS}")
    text, messages = record.get("text"), record.get("messages")
    if text is not None and messages is not None:
        raise FormatError(f"it has both fields, and either could be meant; {_FORMS}")
    if isinstance(messages, list):
        return _chat_text(messages, tokenizer, record.get("tools"))
    if isinstance(text, str):
        return text
    if text is not None or messages is not None:
        raise FormatError(f"it holds {show(messages if text is None else text)}; {_FORMS}")
    if "text" in record or "messages" in record:  # an empty cell of a table
        return ""
    raise FormatError(f"its fields are {show(list(record))}; {_FORMS}")


def _chat_text(messages: list[Any], tokenizer: Any, tools: Any = None) -> str:
    chat = [_plain_message(message) for message in messages]
    if not chat or not tokenizer.chat_template:
        return "\n".join(message["content"] for message in chat)
    try:
        template = _FIXED_DATE + tokenizer.get_chat_template(tools=tools)
        return str(tokenizer.apply_chat_template(chat, tools=tools, chat_template=template, tokenize=False))
    except Exception as error:  # a template can raise anything
        raise FormatError(f"the model's chat template refuses it ({error!s:.200}); correct it") from None


def _plain_message(message: Any) -> dict[str, Any]:
    """The message with a string as its content. A call of a tool has none, and some have a list of parts."""
    if not isinstance(message, dict) or "role" not in message or not message.keys() & {"content", "tool_calls"}:
        raise FormatError(f'it has the message {show(message)}; give each a "role" and a "content"')
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    if not all(isinstance(text, str) for text in texts):
        raise FormatError(f"a message has the content {show(content)}; keep only text")
    return {name: value for name, value in message.items() if value is not None} | {"content": "".join(map(str, texts))}
