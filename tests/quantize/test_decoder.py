"""Our arithmetic for each family, against that of transformers."""

import pytest
import torch
import transformers

import tt_tensor as tt
from support.transformer import MIXTURES, load_model, write_model
from tt_tensor.checkpoint import Checkpoint
from tt_tensor.quantize import quantize
from tt_tensor.quantize.decoder import Decoder
from tt_tensor.quantize.families import Layer
from tt_tensor.quantize.folding import AttentionFold, ExpertFold
from tt_tensor.quantize.model import Model
from tt_tensor.quantize.sampling import draw, sample
from tt_tensor.quantize.stacking import Stacking
from tt_tensor.quantize.workspace import Job, Workspace

LLAMA_3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
VARIANTS = {
    "llama": {"rope_scaling": {**LLAMA_3, "original_max_position_embeddings": 16}, "tie_word_embeddings": True},
    "llama with biases": {"attention_bias": True, "mlp_bias": True, "num_key_value_heads": 4},
    "mistral": {"sliding_window": 20},
    "qwen2": {},
    "qwen3": {},
    **MIXTURES,
}


@pytest.fixture(params=VARIANTS)
def pair(request, tmp_path):
    write_model(tmp_path, request.param.split()[0], dtype=torch.float32, **VARIANTS[request.param])
    model = Model(Checkpoint(tmp_path))
    decoder = Decoder(model, torch.device("cpu"), torch.float32)
    return Job(model, decoder, Stacking(model, "meta"), Workspace(tmp_path), 0, lambda *_: None), load_model(tmp_path)


def randomly_folded(layer, model):
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(len(layer.shared["self_attn.v_proj.weight"]), generator=generator)
    shared = AttentionFold.choose(layer.shared, model.head_size, scores).apply(layer.shared)
    experts = []
    for expert in layer.experts:
        gate, up = torch.rand(2, len(expert["up_proj.weight"]), generator=generator)
        experts.append(ExpertFold.choose(expert, gate, up, linear_up=model.family.linear_up).apply(expert))
    return Layer(layer.number, shared, experts)


def test_the_logits_are_those_of_transformers_with_and_without_a_fold(pair):
    job, theirs = pair
    tokens = torch.randint(96, (3, job.model.length), generator=torch.Generator().manual_seed(0))
    norm, head = job.decoder.head()
    for folded in (False, True):
        hidden = job.decoder.embed(tokens)
        for layer in map(job.model.layer, range(job.model.depth)):
            hidden = job.decoder.run(randomly_folded(layer, job.model) if folded else layer, hidden)
        logits = job.decoder.last_norm(hidden, norm) @ head.T
        torch.testing.assert_close(logits, theirs(tokens).logits, atol=1e-3, rtol=0)


def test_a_setting_that_acts_outside_the_layers_is_not_ignored(model, tmp_path, monkeypatch):
    forward = transformers.LlamaModel.forward

    def with_larger_embeddings(self, input_ids, inputs_embeds, **options):
        return forward(self, inputs_embeds=8 * self.embed_tokens(input_ids), **options)

    monkeypatch.setattr(transformers.LlamaModel, "forward", with_larger_embeddings)
    with pytest.raises(tt.FormatError, match="other results in transformers"):
        quantize(model, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_sampling_with_its_cache_follows_the_logits_of_transformers(pair, monkeypatch):
    job, theirs = pair
    monkeypatch.setattr("tt_tensor.quantize.sampling.draw", lambda logits, _: logits.argmax(-1))
    monkeypatch.setattr("tt_tensor.quantize.sampling._MOST_CACHE_BYTES", 200_000)  # several rounds, of unlike sizes
    tokens = sample(job, 7 * job.model.length)
    assert torch.equal(theirs(tokens).logits.argmax(-1)[:, :-1], tokens[:, 1:])


def test_tokens_are_drawn_as_often_as_they_are_likely():
    chances = torch.zeros(700)
    chances[[1, 255, 256, 699]] = torch.tensor([0.5, 0.05, 0.25, 0.2])
    drawn = draw(chances.log().expand(4000, -1), torch.Generator().manual_seed(0))
    shares = drawn.bincount(minlength=700) / 4000
    torch.testing.assert_close(shares, chances, atol=0.025, rtol=0)
    assert not shares[chances == 0].any()
