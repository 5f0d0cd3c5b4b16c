"""Whether a conversion would leave the files of another model beside its own."""

import functools
import os
from collections.abc import Callable

from tt_tensor.arguments import naming
from tt_tensor.checkpoint.fresh_file import FreshFile
from tt_tensor.checkpoint.job import Job, Task, name_key
from tt_tensor.checkpoint.listing import Seal, tensor_names
from tt_tensor.errors import ConversionError, FormatError, collected_warnings
from tt_tensor.flattening import allow_flattening
from tt_tensor.serialization import FileAccessError, open_file
from tt_tensor.serialization.mapping import guarded
from tt_tensor.serialization.paths import stem_of
from tt_tensor.serialization.provenance import Record
from tt_tensor.serialization.writer import placed
from tt_tensor.weights.checkpoint import Checkpoint, stored_tensors

Fingerprint = Callable[[str], str | None]  # of a key, or None if the source lacks it


def why_a_mixture(folder: str, job: Job, source: Checkpoint) -> str:
    """Say which file would be left over from another model, or nothing.

    A file that the job leaves alone is another model's if a key that it records has other values in the source. One
    whose record cannot tell, such as ttnn's, counts as another model's if the job changes a weight beside it, or stores
    other values under its name in another dtype.
    """
    own = {name_key(task.file_name) for task in job.tasks}
    by_stem = {stem_of(task.file_name): task for task in job.tasks}
    tensors = stored_tensors(source)

    @functools.cache
    def fingerprint(key: str) -> str | None:
        with guarded():
            return tensors[key].fingerprint() if key in tensors else None

    unproven = []
    for name in tensor_names(folder):
        if name_key(name) in own:
            continue
        path = os.path.join(folder, name)
        seal = Seal.of(path)
        record = seal.record if seal else None
        task = by_stem.get(stem_of(name))
        if record is None and task and _holds_other_values(path, task, job):
            return f"{path} would stay, but does not hold the values that {task.file_name} would get"
        if record is None or record.untraced or record.keys_lacking_in(tensors):
            unproven.append(path)
        for key, recorded in record.sources.items() if record else ():
            if fingerprint(key) not in (None, recorded):
                return f"{path} would stay, but was made from other values of {key}"
    if unproven:
        for task in job.tasks:
            if _changes_weight(os.path.join(folder, task.file_name), task, job, fingerprint):
                return f"{task.file_name} would get other values, but {unproven[0]} would stay as it is"
    return ""


@guarded()
def _holds_other_values(path: str, task: Task, job: Job) -> bool:
    """Convert the task's weight to the spec of its namesake at `path`, and compare."""
    try:
        file = open_file(path)
        file.verify()
        spec, ours = file.header.spec, task.header
        if (spec.shape, file.header.mesh_shape) != (ours.spec.shape, ours.mesh_shape):
            return False
        header = ours._replace(spec=spec, offsets=placed(spec, dict(ours.offsets)))
        with allow_flattening(), collected_warnings():
            return bool(FreshFile(task._replace(header=header, rounding="ttnn"), job.origin).difference(file))
    except (FormatError, FileAccessError, ConversionError):  # nothing can be told from it
        return False


def _changes_weight(path: str, task: Task, job: Job, fingerprint: Fingerprint) -> bool:
    with guarded():
        try:
            file = open_file(path)
            record = Record.read(file.provenance)
            if record is None:
                file.verify()
        except (FormatError, FileAccessError):  # it is absent, or too damaged to tell
            return False
        if record:
            return any(fingerprint(key) != recorded for key, recorded in record.sources.items())
        with naming(task.weight.node.name), collected_warnings():  # writing it will give them
            return bool(FreshFile(task, job.origin).difference(file))
