"""Runs on a device other than the CPU. It is a stand-in, so this says nothing of a real GPU's kernels or speed."""

import pytest
import torch

from support.far_device import FAR, FarDevice, FarPool, FarTensor
from support.transformer import write_model
from tt_tensor.quantize import quantize
from tt_tensor.quantize.matrices import Inputs, Moments, factor_outputs, round_matrix
from tt_tensor.quantize.placement import linear, with_a_usual_height

SMALL = {"num_hidden_layers": 1, "max_position_embeddings": 8}


@pytest.fixture(autouse=True)
def far_threads(monkeypatch):
    monkeypatch.setattr("tt_tensor.quantize.matrices.ThreadPoolExecutor", FarPool)


def run_far(source, out, room, monkeypatch, **options):
    """Return the scores, and the bytes that were sent to the device for the last sampled token."""
    for module in ("sampling", "workspace"):
        monkeypatch.setattr(f"tt_tensor.quantize.{module}.room_on", lambda device: room)
    sent = []

    def progress(step, *_):
        if step == "Sampling":
            sent.append(FarTensor.sent)

    with FarDevice():
        report = quantize(source, out, device=FAR, tokens=640, progress=progress, **options)
    return report.scores, sent[-1] - sent[-2]


@pytest.mark.parametrize(("family", "options"), [("llama", {}), ("gpt_oss", {"bits": 5})])
def test_what_fits_stays_on_the_device_and_the_rest_is_sent_to_it(family, options, tmp_path, monkeypatch):
    source = write_model(tmp_path / "model", family, **SMALL)
    scores, sent = run_far(source, tmp_path / "roomy", 1 << 30, monkeypatch, **options)
    assert scores[0].divergence < scores[1].divergence
    embeddings = 160 * 64 * 2
    assert sent < 1.1 * embeddings
    cramped_scores, sent = run_far(source, tmp_path / "cramped", 0, monkeypatch, **options)
    assert cramped_scores == scores
    assert sent > 10 * embeddings


def test_rounding_in_two_halves_gives_the_same_values():
    generator = torch.Generator().manual_seed(0)
    weight, rows = torch.randn(80, 100, generator=generator), torch.randn(500, 100, generator=generator)
    outputs = factor_outputs(torch.rand(80, generator=generator))
    moments = Moments(100, rows.device)
    moments.add(rows)
    inputs = moments.factor(weight)
    far = round_matrix(
        FarTensor(weight), 4, Inputs(FarTensor(inputs.order), FarTensor(inputs.factor), inputs.dtype), outputs
    )
    assert torch.equal(far.cpu(), round_matrix(weight, 4, inputs, outputs))


def test_any_number_of_tokens_gets_one_of_a_few_heights():
    heights = {count: len(with_a_usual_height(torch.empty(count, 1))) for count in range(1, 2049)}
    assert len(set(heights.values())) == 40
    assert all(count <= height <= max(count + 15, count * 1.125) for count, height in heights.items())


@pytest.mark.parametrize("shape", [(0,), (1,), (32,), (37,), (3, 50)])
def test_a_product_of_strided_arrays_is_numpy_s(shape):
    generator = torch.Generator().manual_seed(0)
    inputs, weight, bias = (torch.randn(*each, generator=generator)[..., ::2] for each in ((*shape, 48), (8, 48), [16]))
    wanted = inputs.numpy() @ weight.numpy().T + bias.numpy()
    assert linear(inputs, weight, bias).numpy() == pytest.approx(wanted, abs=1e-5)
