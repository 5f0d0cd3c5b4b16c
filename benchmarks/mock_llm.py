"""Decode with tt-metal's `tt_transformers` on a mock board, and print what a token costs.

    PYTHONPATH=TT_METAL_CHECKOUT tt-tensor run --mock n150 benchmarks/mock_llm.py CHECKPOINT CACHE

With `--against ORIGINAL`, transformers runs that checkpoint in float32 and samples a text for each user. Both models
are fed that text token by token, and the script prints how well their predictions agree.
"""

import argparse
import os
import statistics
import time
from pathlib import Path

import torch
import transformers
import ttnn

BLOCK = 32


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("cache", type=Path, help="a folder of its own for each checkpoint")
    parser.add_argument("--weights", default="eight", help="eight, performance, or the precision.json of quantize")
    parser.add_argument("--against", type=Path, metavar="ORIGINAL")
    parser.add_argument("--users", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=8, help="for each user")
    parser.add_argument("--context", type=int, default=256, help="the tokens that each user's cache has room for")
    parser.add_argument("--trace", action="store_true")
    return parser.parse_args()


def decoder(mesh, args):
    """Return a function from each user's next token, and their position, to logits."""
    os.environ.update(HF_MODEL=str(args.checkpoint.resolve()), TT_CACHE_PATH=str(args.cache.resolve()))
    from models.tt_transformers.tt import common, generator, model_config

    def precision(model):
        if args.weights == "eight":
            return model_config.DecodersPrecision(model.n_layers, model.model_name, model_config.ModelOptimizations())
        if args.weights == "performance":
            return model_config.DecodersPrecision.performance(model.n_layers, model.model_name)
        return model_config.parse_decoder_json(args.weights)

    table = torch.arange(args.users * args.context // BLOCK, dtype=torch.int32).reshape(args.users, -1)
    paging = common.PagedAttentionConfig(block_size=BLOCK, max_num_blocks=table.numel())
    settings, model, kv_cache, _ = common.create_tt_model(mesh, False, args.users, precision, args.context, paging)
    runner = generator.Generator([model], [settings], mesh)

    def decode(tokens, position):
        positions = torch.full([args.users], position)
        logits, _ = runner.decode_forward(tokens, positions, table, [kv_cache], enable_trace=args.trace)
        return logits[:, 0].float()

    return decode


@torch.no_grad()
def sampled_text(args):
    """Yield each user's next token, and the original model's logits after it."""
    model = transformers.AutoModelForCausalLM.from_pretrained(args.against, dtype=torch.float32)
    tokens, past = torch.full([args.users, 1], model.config.bos_token_id), None
    draws = torch.Generator().manual_seed(2026)
    for _ in range(args.tokens):
        output = model(tokens, past_key_values=past, use_cache=True)
        yield tokens, output.logits[:, 0]
        tokens = torch.multinomial(output.logits[:, 0].softmax(-1), 1, generator=draws)
        past = output.past_key_values


def random_text(args):
    return [(tokens, None) for tokens in torch.randint(1024, [args.tokens, args.users, 1])]


def agreement(found, wanted):
    """Return a row for each user: the divergence, whether the top token is the same, and the correlation."""
    divergence = (wanted.softmax(-1) * (wanted.log_softmax(-1) - found.log_softmax(-1))).sum(-1)
    centred = [logits - logits.mean(-1, keepdim=True) for logits in (found, wanted)]
    return torch.stack([divergence, found.argmax(-1) == wanted.argmax(-1), torch.cosine_similarity(*centred)], 1)


def anonymous_megabytes():
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("RssAnon"))
    return int(line.split()[1]) * 1024 / 1e6


def main(args):
    if ttnn.get_num_devices() > 1:
        ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D_RING)
    mesh = ttnn.open_mesh_device(ttnn.MeshShape(1, ttnn.get_num_devices()), trace_region_size=50_000_000)
    decode, seconds, rows = decoder(mesh, args), [], []
    for position, (tokens, wanted) in enumerate(sampled_text(args) if args.against else random_text(args)):
        start = time.process_time()
        found = decode(tokens, position)
        seconds.append(time.process_time() - start)
        if wanted is not None:
            rows.append(agreement(found, wanted))
    print(f"{statistics.median(seconds):.3f} CPU seconds a step; {anonymous_megabytes():.0f} MB of anonymous memory")
    if rows:
        divergence, same, correlation = torch.cat(rows).mean(0).tolist()
        print(f"divergence {divergence:.3f}; same top token {same:.1%}; correlation of the logits {correlation:.4f}")
    ttnn.close_mesh_device(mesh)


if __name__ == "__main__":
    main(parse())
