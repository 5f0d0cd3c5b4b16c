"""One run, from the arguments to the report."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import xxhash
from torch import Tensor

from tt_tensor.arguments import as_int, as_number, named, naming, show
from tt_tensor.errors import SpecError, warn_precision
from tt_tensor.quantize import groups
from tt_tensor.quantize.calibration import read_passages
from tt_tensor.quantize.decoder import Decoder, require_same_results
from tt_tensor.quantize.fit import Fitter
from tt_tensor.quantize.groups import GATE_UP, GROUPS, SHARING, Precision
from tt_tensor.quantize.loaders import loader_files
from tt_tensor.quantize.model import Model, layer_key
from tt_tensor.quantize.placement import choose_device
from tt_tensor.quantize.results import (
    Quantization,
    QuantizedTensor,
    ResultFolder,
    refuse_a_foreign_folder,
    tokens_of_an_earlier_run,
)
from tt_tensor.quantize.sampling import sample
from tt_tensor.quantize.scoring import score
from tt_tensor.quantize.stacking import Stacking
from tt_tensor.quantize.survey import survey
from tt_tensor.quantize.workspace import Job
from tt_tensor.serialization.paths import FilePath, as_path
from tt_tensor.weights.checkpoint import Checkpoint, as_checkpoint, location_of

# Calibration tokens for each input of the widest projection.
_AMPLE, _ENOUGH, _TOO_FEW = 12, 8, 5
_USUAL_TOKENS, _MOST_FOR_EXPERTS = 1 << 15, 1 << 17
_MOST_TOKENS = 1 << 22
_FEWEST_SURVEYED, _MOST_SURVEYED = 2048, 8192
_FEWEST_SCORED, _MOST_SCORED = 1024, 2048  # between these, a sixteenth of the sampled tokens
_USUAL_SPLIT = 8  # devices that share an expert of gpt-oss in tt-metal


class _Passages(NamedTuple):
    """How many passages of `length` tokens a run wants for fitting the weights, and for scoring the result."""

    length: int
    fitting: int
    scoring: int

    @staticmethod
    def holding(tokens: int, length: int, *, are_sampled: bool) -> "_Passages":
        fitting = math.ceil(tokens / length)
        # A folder knows a file's text by the passages that were read, so their number must never change.
        scored = min(max(tokens / 16, _FEWEST_SCORED), _MOST_SCORED) if are_sampled else _MOST_SCORED
        return _Passages(length, fitting, min(math.ceil(scored / length), fitting))

    @property
    def total(self) -> int:
        return self.fitting + self.scoring

    def divide(self, given: Tensor) -> tuple[Tensor, Tensor]:
        """Return those for fitting and those for scoring. A file may have given shorter passages, or too few."""
        enough = math.ceil(self.scoring * self.length / given.shape[1])
        held_out = min(enough, math.ceil(len(given) * self.scoring / self.total))
        return given[held_out:], given[:held_out]


@named
def quantize(
    source: FilePath | Checkpoint,
    out: FilePath,
    *,
    setting: str | None = None,
    bits: float | None = None,
    text: FilePath | None = None,
    tokens: int | None = None,
    rope: str = "meta",
    split: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
    progress: Callable[[str, int, int], None] | None = None,
) -> Quantization:
    """Write to the folder `out` a checkpoint whose projections block floats hold exactly, and score it.

    `setting="performance"`, the default, gives four bits to gate and up, and to all three projections of an expert.
    `bits` chooses the groups instead, within that mean size of a weight. `tokens` of calibration come from the file
    `text`, or else from the model itself. `rope="hf"` is for a loader that reorders nothing, such as tt-xla. `split` is
    the number of devices that share each expert of gpt-oss. `progress` is given a step's name, and how much of how much
    is done. The same call goes on where a run was killed.

    `tokens` is by default 32,768, kept between 8 and 12 for each input of the widest projection. An expert sees only a
    share of them, so it gets more in proportion, up to 131,072. A folder whose run had more keeps its number. Fewer
    than 5 for each input give a warning. The same `seed` gives the same files on one machine. Only "cpu" has been tried
    as the `device`. A folder that holds anything else is refused, even a run with other options.

    The survey takes an eighth of the tokens, from 2,048 to 8,192, and the latter with experts or `bits`. It scales the
    outputs of up and v, and sorts the MLP's units. With `bits`, it also rounds each group on trial, and those that cost
    least get four bits. Rounding makes up for errors among both the inputs and the outputs, and o and down are first
    refitted to take back some of the error before them.
    """
    bits = _as_budget(setting, bits)
    seed = as_int(seed, "seed")
    tokens = None if tokens is None else as_int(tokens, "tokens", 1, _MOST_TOKENS + 1)
    split = None if split is None else as_int(split, "split", 1)
    if rope not in ("meta", "hf"):
        raise SpecError(f"rope must be meta or hf, got {show(rope)}")
    if not (progress is None or callable(progress)):
        raise SpecError(f"progress must be a function, got {show(progress)}")
    if (default := torch.get_default_dtype()) != torch.float32:
        raise SpecError(f"torch's default dtype is {default}; call torch.set_default_dtype(torch.float32) first")
    path = Path(as_path(out))
    torch_device, dtype = choose_device(device)
    refuse_a_foreign_folder(path)
    checkpoint = as_checkpoint(source)
    with naming(location_of(checkpoint).path):
        model = Model(checkpoint)
    if path.resolve() == Path(model.folder.path).resolve():
        raise SpecError(f"{path} is the model's own folder; name a new or empty one")
    stacking = Stacking(model, rope, split or 1)
    companions = model.companions()

    widest, usual = _token_needs(model)
    tokens = tokens or min(max(usual, tokens_of_an_earlier_run(path)), _MOST_TOKENS)
    passages = _Passages.holding(tokens, model.length, are_sampled=text is None)
    given = None if text is None else read_passages(as_path(text), model, passages.total, seed)
    settings = {
        "model": model.fingerprint(),
        "size": bits or "performance",
        "text": None if given is None else xxhash.xxh3_128_hexdigest(given.numpy().tobytes()),
        "number of tokens": passages.fitting * model.length,
        "rope": rope,
        "seed": seed,
    }
    if stacking.is_padded or (model.as_stored[0].interleaved and stacking.devices > 1):  # the recipe splits them
        settings["split"] = split
    with naming(location_of(checkpoint).path), torch.no_grad():
        require_same_results(model)
    if split is None:
        _warn_of_a_split(model, rope)
    folder = ResultFolder(path, model, settings, companions)
    with folder.locked(), torch.inference_mode(False), torch.no_grad():  # the survey turns gradients on
        earlier = folder.earlier_report()
        if earlier and folder.restore():
            return earlier
        folder.begin()
        decoder = Decoder(model, torch_device, dtype)
        job = Job(model, decoder, stacking, folder.work, seed, progress or (lambda *_: None))
        if given is None:
            size = passages.total * model.length
            given = job.work.remember("text", lambda: {"tokens": sample(job, size)})["tokens"]
        calibration, held_out = passages.divide(given)
        count = calibration.numel()
        if count < _TOO_FEW * widest:
            warn_precision(f"quantize: {count} tokens are too little to calibrate this model well; give it {usual}")
        report = _run(job, folder, calibration, held_out, bits, earlier)
        folder.finish(report)
    if not report.scores[0].divergence <= report.scores[1].divergence:
        warn_precision("quantize: the result is no better than ttnn's rounding; calibrate on more text")
    return report


def _as_budget(setting: str | None, bits: float | None) -> float | None:
    if setting is not None and setting != "performance":
        raise SpecError(f"the only setting is performance, got {show(setting)}; for another size, give bits")
    if bits is None:
        return None
    if setting is not None:
        raise SpecError("a setting and bits both choose the dtypes; give one of them")
    budget = as_number(bits, "bits")
    if not groups.LEAST_BITS <= budget < math.inf:
        raise SpecError(
            f"bits is {show(bits)}, but a weight takes 4.5 in bfloat4_b and 8.5 in bfloat8_b; give 4.5 or more"
        )
    return budget


def _token_needs(model: Model) -> tuple[int, int]:
    """Return the most inputs that a projection has, and the default number of tokens."""
    widest = needed = 0
    for storage in model.as_stored:
        for group in GROUPS:
            holders = storage.outline.holders(group)
            inputs = holders[0][group.keys[0]].shape[1]
            widest = max(widest, inputs)
            if len(holders) > 1:  # an expert sees only its share of the tokens
                needed = max(needed, inputs * len(holders) // model.config.num_experts_per_tok)
    ample = min(_AMPLE * max(widest, needed), _USUAL_TOKENS)
    return widest, max(ample, _ENOUGH * widest, min(_ENOUGH * needed, _MOST_FOR_EXPERTS))


def _warn_of_a_split(model: Model, rope: str) -> None:
    storage = model.as_stored[0]
    units = len(storage.outline.experts[0][GATE_UP.keys[0]])
    if rope == "meta" and storage.interleaved and units > _USUAL_SPLIT * SHARING and units % (_USUAL_SPLIT * SHARING):
        warn_precision(
            f"quantize: on a line of {_USUAL_SPLIT} devices, tt-metal would split groups of these experts and round "
            f"them again; give split={_USUAL_SPLIT} (--split) for that, or split=1 for one device"
        )


def _run(
    job: Job,
    folder: ResultFolder,
    calibration: Tensor,
    held_out: Tensor,
    bits: float | None,
    earlier: Quantization | None,
) -> Quantization:
    model = job.model
    surveyed = _MOST_SURVEYED
    if bits is None and not model.family.router:  # it then has just one number to find for each output of gate and up
        surveyed = min(max(calibration.numel() // 8, _FEWEST_SURVEYED), _MOST_SURVEYED)
    survey(job, calibration[: surveyed // calibration.shape[1]], with_costs=bits is not None)
    if earlier:
        precision = folder.keep_layers(earlier)
    elif bits is None:
        precision = [groups.performance(storage.has_experts) for storage in model.as_stored]
    else:
        costs = [job.work.load(f"survey-{index}")["costs"].tolist() for index in range(model.depth)]
        precision = groups.within_budget(bits, model.group_sizes(), costs)
    folder.write_loader_files(loader_files(model, job.stacking, precision))
    tensors = _round_layers(job, folder, calibration, precision)
    scores = score(job, held_out, precision, folder.read_layer)
    return Quantization(scores, tensors, calibration.numel(), held_out.numel(), folder.recipe)


def _round_layers(job: Job, folder: ResultFolder, calibration: Tensor, precision: Precision) -> list[QuantizedTensor]:
    fitter = Fitter(job, calibration)
    tensors = []
    for index, bits in enumerate(precision):
        if folder.has_layer(index) and job.work.has(f"errors-{index}"):
            fitter.skip(index)
        else:
            layer, errors = fitter.fit(index, bits)
            job.work.save(f"errors-{index}", errors)
            folder.write_layer(layer)
            del layer
        errors = job.work.load(f"errors-{index}")
        for group in GROUPS:
            dtype = f"bfloat{bits[group.name]}_b"
            keys = job.model.as_stored[index].stored_keys(group)
            tensors += [QuantizedTensor(layer_key(index, key), dtype, float(errors[key])) for key in keys]
        job.end_layer("Rounding", index + 1, len(precision))
    return tensors
