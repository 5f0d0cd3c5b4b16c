"""Our arithmetic for each family, against that of transformers."""

import pytest
import torch

from support.transformer import load_model, write_model
from tt_tensor.checkpoint import Checkpoint
from tt_tensor.quantize.calibration import draw, sample
from tt_tensor.quantize.decoder import apply_fold, choose_fold
from tt_tensor.quantize.model import Model, Stacking
from tt_tensor.quantize.workspace import Job, Workspace

LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS = {
    "llama": {"rope_scaling": {**LLAMA_3, "original_max_position_embeddings": 16}, "tie_word_embeddings": True},
    "llama with biases": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    "mistral": {"sliding_window": 20},
    "qwen2": {},
    "qwen3": {},
}


@pytest.fixture(params=VARIANTS)
def pair(request, tmp_path):
    write_model(tmp_path, request.param.split()[0], dtype=torch.float32, **VARIANTS[request.param])
    model = Model(Checkpoint(tmp_path))
    decoder = model.decoder(torch.device("cpu"), torch.float32)
    return Job(model, decoder, Stacking(model, "meta"), Workspace(tmp_path), 0, lambda *_: None), load_model(tmp_path)


def test_the_logits_are_those_of_transformers_with_and_without_a_fold(pair):
    job, theirs = pair
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(96, (3, job.model.length), generator=generator)
    norm, head = job.model.head(job.decoder)
    for folded in (False, True):
        hidden = job.model.embed(tokens)
        for layer in map(job.model.layer, range(job.model.depth)):
            sizes = (len(layer[f"{name}_proj.weight"]) for name in ("self_attn.v", "mlp.gate", "mlp.up"))
            fold = choose_fold(layer, job.model.head_size, *(torch.rand(n, generator=generator) for n in sizes))
            hidden = job.decoder.run(apply_fold(layer, fold) if folded else layer, hidden)
        torch.testing.assert_close(job.decoder.norm(hidden, norm) @ head.T, theirs(tokens).logits, atol=1e-3, rtol=0)


def test_sampling_with_its_cache_follows_the_logits_of_transformers(pair, monkeypatch):
    job, theirs = pair
    monkeypatch.setattr("tt_tensor.quantize.calibration.draw", lambda logits, _: logits.argmax(-1))
    tokens = sample(job, 4)
    assert torch.equal(theirs(tokens).logits.argmax(-1)[:, :-1], tokens[:, 1:])


def test_tokens_are_drawn_as_often_as_they_are_likely():
    chances = torch.tensor([0.0, 0.7, 0.0, 0.05, 0.25, 0.0])
    drawn = draw(chances.log().expand(4000, -1), torch.Generator().manual_seed(0))
    shares = drawn.bincount(minlength=6) / 4000
    torch.testing.assert_close(shares, chances, atol=0.025, rtol=0)
    assert not shares[chances == 0].any()
