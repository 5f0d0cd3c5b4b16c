"""The text files around a checkpoint, however an editor saved them."""

import json
import re
from typing import Any

import webencodings

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.serialization.mapping import map_file

MAX_JSON_SIZE = 64 << 20


def read_bytes(path: str, limit: int) -> bytes:
    """Return the file, or the first `limit` + 1 bytes of it, which are enough to refuse it."""
    return map_file(path)[: limit + 1].tobytes()


def decode_text(data: bytes, limit: int) -> str:
    """Return the text of a file in UTF-8, or as its byte order mark says, with each line ending in a plain newline."""
    _check_size(data, limit)
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        raise _encoding_error(error) from None
    if "\0" in text:
        raise FormatError("it holds zero bytes, so it is no text in UTF-8; save it as that")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json_object(data: bytes, limit: int = MAX_JSON_SIZE) -> dict[str, Any]:
    _check_size(data, limit)
    try:
        document = json.loads(data, object_pairs_hook=_without_conflicts)
    except UnicodeDecodeError as error:
        raise _encoding_error(error) from None
    except json.JSONDecodeError as error:
        raise syntax_error("JSON", error.doc, error) from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON: {str(error)[:200]}") from None
    if not isinstance(document, dict):
        raise FormatError(f"it holds {show(document)} in place of a JSON object")
    return document


def read_json_object(path: str) -> dict[str, Any]:
    return parse_json_object(read_bytes(path, MAX_JSON_SIZE))


def syntax_error(language: str, text: str, error: Exception) -> FormatError:
    """Add the line that a parser names to its complaint: the repr shows what an editor hides."""
    if not text.strip():
        return FormatError("it is empty")
    message = f"it is not valid {language}: {str(error)[:200]}"
    if numbers := re.findall(r"line (\d+),? column \d+", str(error)):
        line = text.split("\n")[int(numbers[-1]) - 1]
        message += f": {show(line)}"
    return FormatError(message)


def is_whole(value: object, least: int = 0) -> bool:
    """Whether a parsed value is an integer from `least` up that fits 64 bits. True and False are not."""
    return type(value) is int and least <= value < 1 << 63


def _check_size(data: bytes, limit: int) -> None:
    if len(data) > limit:
        raise FormatError(f"it is over the limit of {limit >> 20} MiB")


def _encoding_error(error: UnicodeDecodeError) -> FormatError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return FormatError(f"line {line} is not valid {error.encoding}; save the file as UTF-8")


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        for key, value in pairs:
            if merged[key] is not value and merged[key] != value:
                raise FormatError(f"it gives {show(key)} twice, with different values; keep one")
    return merged
