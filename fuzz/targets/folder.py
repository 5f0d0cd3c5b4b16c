"""Any names of files in a folder give an Error, or some of those names."""

from collections.abc import Iterator

import tt_tensor as tt
from tt_tensor.weights.folder import choose


def seeds() -> Iterator[bytes]:
    yield b"model-00001-of-00002.safetensors/model-00002-of-00002.safetensors/pytorch_model.fp16.bin"
    yield b"consolidated.00.pth/optimizer.pt/adapter_model.bin/m.gguf"
    yield b"model0-mp2.pt/model1-mp2.pt/zero_pp_rank_0_optim_states.pt/__0_0.distcp"


def check(data: bytes) -> bool:
    """Return whether `data` was accepted."""
    names = [name[:255] for name in data.decode(errors="surrogateescape").split("/")]
    try:
        chosen = choose(names)
    except tt.Error:
        return False
    assert chosen and set(chosen) <= set(names)
    return True
