"""A model's arithmetic, a layer at a time. Norms, attention, routers and activations are transformers' own modules."""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.func import functional_call

from tt_tensor.errors import FormatError
from tt_tensor.quantize.config import skeleton
from tt_tensor.quantize.families import Layer, Tensors
from tt_tensor.quantize.groups import DOWN, GATE_UP, OUTPUT, QKV, Group
from tt_tensor.quantize.model import EMBEDDING, HEAD, NORM, Model, layer_key
from tt_tensor.quantize.placement import linear

ATTENTION_NORM, MLP_NORM = "input_layernorm", "post_attention_layernorm"
_TRIAL_TOKENS = 8
_TRIAL_TOLERANCE = 0.05  # bfloat16 alone makes about a fifth of that

# It is shown a group, the number of the expert, the group's inputs, and the outputs of each of its projections.
Watcher = Callable[[Group, int, Tensor, list[Tensor]], None]


class Route(NamedTuple):
    """The tokens that go to one expert, and as a column the share of its output that each of them takes."""

    tokens: Tensor
    shares: Tensor


class Cache(NamedTuple):
    """Keys and values up to the token that is being run, [2, passage, head, position, channel]."""

    stored: Tensor

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        """transformers' attention calls this with the last position."""
        self.stored[:, :, :, -1:] = torch.stack([keys, values])
        return self.stored.to(keys.device).unbind()


class Decoder:
    """Matrices are multiplied in `dtype`. Hidden states, [passage, position, channel], are float32."""

    def __init__(self, model: Model, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        self.dtype = dtype
        self._model = model
        whole = skeleton(model.source.config)
        self._modules = whole.model
        self._embedding_multiplier: float = getattr(whole.model, "embedding_multiplier", 1.0)
        self._logits_scaling: float = getattr(whole, "logits_scaling", 1.0)
        for layer in self._modules.layers:
            layer.self_attn.o_proj = torch.nn.Identity()  # o is fitted to its inputs, so attention must end with those
        # What the outputs of o and down are multiplied by, as they are added to the hidden states.
        self.added_share: float = getattr(self._modules.layers[0], "residual_multiplier", 1.0)
        angles = self._modules.rotary_emb(torch.zeros(()), torch.arange(model.length)[None])
        self._angles = [part.to(device, dtype) for part in angles]
        self._mask = torch.full((model.length, model.length), -torch.inf).triu(1).to(device, dtype)

    def place(self, layer: Layer) -> Layer:
        return layer.map(self.placed)

    def placed(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device).to(self.dtype)

    def embed(self, tokens: Tensor) -> Tensor:
        rows = self._model.embedding[tokens].to(self.device)
        return rows.float() * self._embedding_multiplier

    def head(self) -> tuple[Tensor, Tensor]:
        """The last norm's weight and the output layer's."""
        return self.placed(self._model.read(NORM)), self.placed(self._model.read(HEAD))

    def last_norm(self, hidden: Tensor, weight: Tensor) -> Tensor:
        """The inputs of the output layer, scaled so that its outputs are the logits."""
        normed: Tensor = functional_call(self._modules.norm, {"weight": weight}, hidden)
        return (normed / self._logits_scaling).to(self.dtype)

    def run(self, layer: Layer, hidden: Tensor, cache: Cache | None = None, watch: Watcher | None = None) -> Tensor:
        mixed = self.attend(layer, self.norm(layer, ATTENTION_NORM, hidden), cache, watch)
        outputs = project(layer.shared, OUTPUT, mixed)
        if watch:
            watch(OUTPUT, 0, mixed, outputs)
        hidden = hidden.add(outputs[0], alpha=self.added_share)
        rows = self.norm(layer, MLP_NORM, hidden).flatten(0, 1)
        total = hidden.flatten(0, 1).clone()
        for number, route in enumerate(self.routes(layer, rows)):
            if not len(route.tokens):
                continue
            expert = layer.experts[number]
            inputs = rows.index_select(0, route.tokens)
            projected = project(expert, GATE_UP, inputs)
            units = self.activate(layer, *projected)
            outputs = project(expert, DOWN, units)
            total.index_add_(0, route.tokens, outputs[0] * route.shares)
            if watch:
                watch(GATE_UP, number, inputs, projected)
                watch(DOWN, number, units, outputs)
        return total.view_as(hidden)

    def norm(self, layer: Layer, name: str, hidden: Tensor) -> Tensor:
        normed: Tensor = self._call(layer, name, hidden)
        return normed.to(self.dtype)

    def attend(self, layer: Layer, normed: Tensor, cache: Cache | None = None, watch: Watcher | None = None) -> Tensor:
        """Return the inputs of o."""
        stop = normed.shape[1] if cache is None else cache.stored.shape[3]
        positions = slice(stop - normed.shape[1], stop)
        angles = tuple(part[:, positions] for part in self._angles)
        # Given no mask, torch's attention is causal and faster. For one token it is faster with a mask.
        is_masked = cache is not None or self._model.family.attention == "eager"
        mask = self._mask[None, None, positions, :stop] if is_masked else None
        projected: dict[torch.nn.Module, Tensor] = {}
        modules = [self._modules.layers[layer.number].get_submodule(name) for name in QKV.projections if watch]
        with contextlib.ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_hook(lambda by, _, output: projected.update({by: output})))
            mixed: Tensor = self._call(layer, "self_attn", normed, angles, mask, cache)[0]
        if watch:
            watch(QKV, 0, normed, [projected[module] for module in modules])
        return mixed

    def routes(self, layer: Layer, rows: Tensor) -> list[Route]:
        """A route for each expert. `rows` is the MLP's inputs, [token, channel]."""
        if not self._model.as_stored[layer.number].has_experts:
            shares = torch.full((len(rows), 1), self.added_share, dtype=torch.float32, device=self.device)
            return [Route(torch.arange(len(rows), device=self.device), shares)]
        _, shares, chosen = self._call(layer, f"{self._model.family.mlp}.{self._model.family.router}", rows)
        order = chosen.flatten().argsort(stable=True)
        counts = chosen.flatten().cpu().bincount(minlength=len(layer.experts)).tolist()
        tokens = order // chosen.shape[1]
        shares = shares.flatten()[order, None].float() * self.added_share
        return list(map(Route, torch.split(tokens, counts), torch.split(shares, counts)))

    def activate(self, layer: Layer, gate: Tensor, up: Tensor) -> Tensor:
        """Return the inputs of down."""
        mlp = getattr(self._modules.layers[layer.number], self._model.family.mlp)
        storage = self._model.as_stored[layer.number]
        if not storage.has_experts:
            return torch.mul(mlp.act_fn(gate), up)
        # transformers gives its experts this method for other ways of running them.
        units: Tensor = mlp.experts._apply_gate(torch.stack([gate, up], 2 if storage.interleaved else 1).flatten(1))
        return units

    def _call(self, layer: Layer, name: str, *arguments: Any) -> Any:
        module = self._modules.layers[layer.number].get_submodule(name)
        stem = f"{name}."
        weights = {
            key.removeprefix(stem): tensor
            for key, tensor in layer.shared.items()
            if key.startswith(stem) and not key.startswith(OUTPUT.projections)
        }
        return functional_call(module, weights, arguments, tie_weights=False)


def project(tensors: Tensors, group: Group, inputs: Tensor) -> list[Tensor]:
    return [linear(inputs, tensors[f"{name}.weight"], tensors.get(f"{name}.bias")) for name in group.projections]


def require_same_results(model: Model) -> None:
    """Run the first layer both ways, so that no setting that acts outside the modules that we call is ignored."""
    decoder = Decoder(model, torch.device("cpu"), torch.bfloat16)
    # The middle of the vocabulary has trained tokens, and a few of them are enough.
    tokens = (model.config.vocab_size // 2 + torch.arange(_TRIAL_TOKENS)[None]) % model.config.vocab_size
    layer = decoder.place(model.layer(0))
    norm = decoder.placed(model.read(NORM))
    embedding, head = (decoder.placed(model.read(key)[tokens[0]]) for key in (EMBEDDING, HEAD))
    weights = {layer_key(0, key): tensor for key, tensor in model.as_loaded[0].join(layer).items()}
    weights |= {EMBEDDING: embedding, NORM: norm, HEAD: head}
    whole = skeleton(model.source.config)
    del whole.model.layers[1:]
    whole.model.embed_tokens.padding_idx = None
    options = {"input_ids": torch.arange(_TRIAL_TOKENS)[None], "use_cache": False, "return_dict": True}
    try:
        theirs = functional_call(whole, weights, kwargs=options, tie_weights=False).logits.float()
    except Exception as error:  # it depends on the field at fault
        raise FormatError(f"transformers cannot run the model of config.json: {error!r:.300}") from None
    ours = decoder.last_norm(decoder.run(layer, decoder.embed(tokens)), norm) @ head.T
    # A token whose experts are nearly tied may go either way, so most tokens decide.
    wrong = ~((ours - theirs).norm(dim=-1) <= _TRIAL_TOLERANCE * theirs.norm(dim=-1))
    if wrong.sum() >= _TRIAL_TOKENS / 2:
        raise FormatError(
            "its first layer gives other results in transformers, so config.json has a setting that quantize cannot "
            "follow; use convert with --rounding search instead"
        )
