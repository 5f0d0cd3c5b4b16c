"""The text files around a checkpoint, however an editor saved them."""

import json
import re
from typing import Any

from tt_tensor.arguments import show
from tt_tensor.errors import FormatError
from tt_tensor.serialization.mapping import map_file

MAX_JSON_SIZE = 64 << 20


def read_bytes(path: str, limit: int) -> bytes:
    """Return the file, or the first `limit` + 1 bytes of it, which are enough to refuse it."""
    return map_file(path)[: limit + 1].tobytes()


def decode_text(data: bytes, limit: int) -> str:
    """Decode UTF-8, 16 or 32, dropping a byte order mark and making each line end in a plain newline."""
    if len(data) > limit:
        raise FormatError(f"it is over the limit of {limit >> 20} MiB")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FormatError(f"line {line} is not valid {error.encoding}; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def parse_json_object(data: bytes, limit: int = MAX_JSON_SIZE) -> dict[str, Any]:
    text = decode_text(data, limit)
    try:
        document = json.loads(text, object_pairs_hook=_without_conflicts)
    except (ValueError, RecursionError) as error:
        raise syntax_error("JSON", text, error) from None
    if not isinstance(document, dict):
        raise FormatError(f"it holds {show(document)} in place of a JSON object")
    return document


def read_json_object(path: str) -> dict[str, Any]:
    return parse_json_object(read_bytes(path, MAX_JSON_SIZE))


def syntax_error(language: str, text: str, error: Exception) -> FormatError:
    """Add the line that a parser names to its complaint: the repr shows what an editor hides."""
    if not text.strip():
        return FormatError("it is empty")
    numbers = re.findall(r"line (\d+),? column \d+", str(error))
    lines = text.split("\n")[int(numbers[-1]) - 1 :] if numbers else []
    return FormatError(f"it is not valid {language}: {str(error)[:200]}{f': {show(lines[0])}' if lines else ''}")


def is_whole(value: object, least: int = 0) -> bool:
    """Whether a parsed value is an integer from `least` up that fits 64 bits. True and False are not."""
    return type(value) is int and least <= value < 1 << 63


def _without_conflicts(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    merged = dict(pairs)
    if len(merged) < len(pairs):
        for key, value in pairs:
            if merged[key] is not value and merged[key] != value:
                raise FormatError(f"it gives {show(key)} twice, with different values; keep one")
    return merged
