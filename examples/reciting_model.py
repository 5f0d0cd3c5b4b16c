"""A tiny transformer that torch trains to recite a sentence, and that ttnn then runs. It knows nothing of tt_tensor.

    tt-tensor run --mock n300 examples/reciting_model.py [bfloat4_b]

Each chip takes a share of the feed-forward layer. A token is a byte, and the model's window is 64 of them.
"""

import sys

import torch
import ttnn
from torch import nn

SENTENCE = b"A mock board has no chip, and still it knows this line by heart."
PROMPT = SENTENCE[:12]
WINDOW, WIDTH, HEADS, HIDDEN, BYTES = len(SENTENCE), 64, 2, 256, 128


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Embedding(BYTES, WIDTH)
        self.places = nn.Parameter(torch.randn(WINDOW, WIDTH))
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH, bias=False)
        self.up = nn.Linear(WIDTH, HIDDEN, bias=False)
        self.down = nn.Linear(HIDDEN, WIDTH, bias=False)
        self.head = nn.Linear(WIDTH, BYTES, bias=False)

    def forward(self, tokens):
        x = self.tokens(tokens) + self.places
        q, k, v = self.qkv(nn.functional.rms_norm(x, [WIDTH])).reshape(WINDOW, 3, HEADS, -1).permute(1, 2, 0, 3)
        x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(0, 1).flatten(1)
        x = x + self.down(nn.functional.silu(self.up(nn.functional.rms_norm(x, [WIDTH]))))
        return self.head(x)


def trained():
    torch.manual_seed(0)
    model, tokens = Model(), torch.tensor(list(SENTENCE))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(30):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens)[:-1], tokens[1:]).backward()
        optimizer.step()
    return model.requires_grad_(False)


class OnChips:
    def __init__(self, model, mesh, dtype):
        def weight(layer, split=None):
            mapper = None if split is None else ttnn.ShardTensorToMesh(mesh, split)
            return ttnn.from_torch(layer.weight.T, dtype, layout=ttnn.TILE_LAYOUT, device=mesh, mesh_mapper=mapper)

        self.mesh = mesh
        self.tokens = ttnn.from_torch(model.tokens.weight, ttnn.bfloat16, device=mesh)
        self.places = ttnn.from_torch(model.places, ttnn.bfloat16, layout=ttnn.TILE_LAYOUT, device=mesh)
        self.qkv, self.head = weight(model.qkv), weight(model.head)
        self.up, self.down = weight(model.up, split=1), weight(model.down, split=0)

    def __call__(self, tokens):
        sent = ttnn.from_torch(tokens[None], ttnn.uint32, device=self.mesh)
        x = ttnn.unsqueeze_to_4D(ttnn.embedding(sent, self.tokens, layout=ttnn.TILE_LAYOUT)) + self.places
        fused = ttnn.linear(ttnn.rms_norm(x), self.qkv)
        q, k, v = ttnn.experimental.nlp_create_qkv_heads(fused, num_heads=HEADS, transpose_k_heads=False)
        x = x + ttnn.experimental.nlp_concat_heads(ttnn.transformer.scaled_dot_product_attention(q, k, v))
        share = ttnn.linear(ttnn.linear(ttnn.rms_norm(x), self.up, activation="silu"), self.down)
        x = x + (ttnn.all_reduce(share, cluster_axis=1) if self.mesh.get_num_devices() > 1 else share)
        return ttnn.to_torch(ttnn.get_device_tensors(ttnn.linear(x, self.head))[0])[0, 0].float()


def main(dtype="bfloat8_b"):
    model = trained()
    if ttnn.get_num_devices() > 1:
        ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D)
    with ttnn.create_mesh_device(ttnn.MeshShape(1, ttnn.get_num_devices())) as mesh:
        on_chips = OnChips(model, mesh, getattr(ttnn, dtype))
        tokens = torch.tensor(list(PROMPT.ljust(WINDOW)))
        for place in range(len(PROMPT), WINDOW):
            logits = on_chips(tokens)
            tokens[place] = logits[place - 1].argmax()
    wanted = model(tokens)[:-1]
    print(bytes(tokens.tolist()).decode())
    print(f"The logits are within {(logits[:-1] - wanted).norm() / wanted.norm():.1%} of torch's.")


if __name__ == "__main__":
    main(*sys.argv[1:])
