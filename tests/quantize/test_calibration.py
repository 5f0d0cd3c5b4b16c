"""Calibration on a text file."""

import numpy as np
import pytest

import tt_tensor as tt
from support.transformer import WORDS, write_model
from tt_tensor.quantize import quantize


def words(count):
    return " ".join(np.random.default_rng(0).choice(WORDS, count)).replace("0 ", "0\n")


def test_a_text_gives_the_same_however_it_was_saved(model, tmp_path):
    reports = []
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        (tmp_path / "text").write_text(words(20_000), encoding, newline=newline)
        reports.append(quantize(model, tmp_path / encoding, text=tmp_path / "text", tokens=1024))
    assert reports[0] == reports[1] == reports[2]
    assert (reports[0].calibration_tokens, reports[0].scoring_tokens) == (1024, 1024)


@pytest.mark.filterwarnings("ignore:.*no better than")
@pytest.mark.parametrize("count", [40, 300])
def test_too_little_text_is_a_warning(model, count, tmp_path):
    (tmp_path / "text").write_text(words(count))
    with pytest.warns(tt.PrecisionWarning, match="too little"):
        report = quantize(model, tmp_path / "out", text=tmp_path / "text", bits=6)
    assert 0 < report.scoring_tokens <= report.calibration_tokens < count


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "only 0 tokens"),
        (b"w2 w3", "only 2 tokens"),
        (b"caf\xe9 " * 99, "UTF-8"),
        (b"PK\3\4\0\0" * 9, "zero bytes"),
    ],
)
def test_a_useless_text_is_refused_before_any_work(model, data, message, tmp_path):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(tt.FormatError, match=message):
        quantize(model, tmp_path / "out", text=tmp_path / "text")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_a_missing_tokenizer_is_not_blamed_on_the_text(family, tmp_path):
    for path in write_model(tmp_path / "model", family).glob("tokenizer*"):
        path.unlink()
    (tmp_path / "text").write_text(" ".join(WORDS))
    with pytest.raises(tt.FormatError, match="needs the model's tokenizer"):
        quantize(tmp_path / "model", tmp_path / "out", text=tmp_path / "text")
