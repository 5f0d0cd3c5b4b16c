"""Calibration files as people have them."""

import gzip
import json

import pytest
import transformers

import tt_tensor as tt
from tt_tensor.quantize.texts import read_text

TEXTS = ['Склад "7" закрыт.', "two\nlines\u2028here", "a \\ and a 🙂"]
RECORDS = [{"id": n, "text": text} for n, text in enumerate(TEXTS)]
CHAT = [{"role": "user", "content": "Где?"}, {"role": "assistant", "content": [{"type": "text", "text": "Тут."}]}]


def lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


@pytest.fixture
def tokenizer(model):
    return transformers.AutoTokenizer.from_pretrained(model)


@pytest.fixture
def read(tokenizer, tmp_path):
    def read(data, name="data"):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return read_text(str(tmp_path / name), tokenizer)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(TEXTS),
        lines(RECORDS),
        lines(RECORDS, ensure_ascii=False),
        "\n\n" + lines(RECORDS, indent=2),
        lines(RECORDS[:1]) + "\ufeff" + lines(RECORDS[1:]),
        lines([*RECORDS, {"text": None}]),
        json.dumps(RECORDS, indent=2),
        json.dumps(TEXTS),
        json.dumps({"text": TEXTS}),
        lines({"messages": [{"role": "user", "content": text}]} for text in TEXTS),
    ],
    ids=lambda _: "",
)
def test_every_form_gives_the_text_alone(read, text):
    for data in (text, text.replace("\n", "\r\n").encode("utf-16"), gzip.compress(text.encode("utf-8-sig"))):
        assert read(data) == "\n".join(TEXTS)


@pytest.mark.parametrize("text", ["[1] See below.", '["Hello," she said.]', "{ x }", '"Yes"\n"No"', "12"])
def test_prose_with_brackets_is_plain_text(read, text):
    assert read(text) == text


def test_a_chat_follows_the_model_s_template_on_any_day(read, tokenizer):
    tokenizer.chat_template = "{{ strftime_now('%Y') }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    for form in ({"messages": CHAT}, CHAT, [CHAT], [{"messages": CHAT, "text": None}]):
        assert read(json.dumps(form)) == "1 January 2025<user>Где?<assistant>Тут."
    tokenizer.chat_template = "{{ raise_exception('roles must alternate') }}"
    with pytest.raises(tt.FormatError, match=r"record 1: .*roles must alternate"):
        read(json.dumps(CHAT))


def test_half_of_a_character_is_replaced(read):
    assert read('{"text": "cut \\ud83d"}') == "cut \ufffd"


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (lines([*RECORDS, {"text": "a", "messages": CHAT}]), "a", "record 4: it has both"),
        (lines([{"prompt": "a", "completion": "b"}]), "a", "its fields are .*prompt.*completion"),
        (lines([{"text": 7}]), "a", "it holds 7"),
        (lines([{"messages": [{"from": "human", "value": "a"}]}]), "a", '"role" and a "content"'),
        (lines([{"messages": [{"role": "user", "content": [{"type": "image"}]}]}]), "a", "keep only text"),
        (lines(RECORDS)[:-9], "a", "not valid JSON.*line 3"),
        ("My data\n" + lines(RECORDS), "a.txt", "not valid JSON.*My data"),
        (str(RECORDS), "a.txt", "not valid JSON"),
        ("[1, 2]", "a.JSON", "record 1: it is 1"),
        ("[" * 100_000, "a.json", "not valid JSON"),
        ("id,text\n1,a\n", "a.csv", "it is a table"),
        (gzip.compress(b"text " * 99)[:-9], "a.gz", "damaged gzip"),
    ],
    ids=lambda _: "",
)
def test_what_is_unclear_is_refused(read, data, name, message):
    with pytest.raises(tt.FormatError, match=message):
        read(data, name)


def test_the_limit_is_on_the_unpacked_size(read, monkeypatch):
    monkeypatch.setattr("tt_tensor.quantize.texts._MOST_BYTES", 1 << 20)
    with pytest.raises(tt.FormatError, match="limit of 1 MiB"):
        read(gzip.compress(b"a" * (2 << 20)))
