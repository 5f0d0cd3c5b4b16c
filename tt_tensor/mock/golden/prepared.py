"""The weights that ttnn prepares for its convolutions.

Their layout depends on how a kernel shares out its work, and we do not make it. So the bytes of a prepared weight are
unknown, and it stands for its source when it comes to a convolution.
"""

from dataclasses import replace
from typing import Any

from tt_tensor.mock.calls import Call, Operand, operands_in
from tt_tensor.mock.memory import Allocation, Buffer, Site, unknown

_CONVOLUTIONS = {"ttnn.conv1d", "ttnn.conv2d", "ttnn.conv_transpose2d"}
_PREPARATIONS = {
    "ttnn.prepare_conv_bias",
    "ttnn.prepare_conv_transpose2d_bias",
    "ttnn.prepare_conv_transpose2d_weights",
    "ttnn.prepare_conv_weights",
}


def see_through_preparation(call: Call) -> Call | None:
    """Return what is left to compute, with sources in place of prepared arguments and without prepared results."""
    if call.name in _CONVOLUTIONS:
        results, prepared = call.results[:1], call.results[1:]
    elif call.name in _PREPARATIONS:
        results, prepared = [], call.results
    else:
        return call
    keywords = dict(call.keywords)
    names = [name for name in ("weight_tensor", "bias_tensor") if keywords.get(name) is not None]
    for name in names:
        keywords |= keywords[name].buffer.stands_for or {}
    for name, result in zip(names, prepared, strict=False):
        if result.buffer.stands_for is None:
            source = _source(call, name, keywords)
            result.buffer.write(
                dict.fromkeys(result.chips, unknown(f"{call}, whose weights only a convolution can read"))
            )
            result.buffer.stands_for = source
    return (
        replace(call, keywords=keywords, operands=operands_in([*keywords.values()]), results=results)
        if results
        else None
    )


def _source(call: Call, name: str, keywords: dict[str, Any]) -> dict[str, Any]:
    """Return the keywords that a prepared tensor stands for. They outlast the source's own buffer."""
    operand: Operand = keywords[name]
    copy = Buffer(Allocation(Site(-1, "host", 0)), operand.buffer.volume, operand.shards())
    source: dict[str, Any] = {name: replace(operand, buffer=copy, on_host=True)}
    if name == "weight_tensor" and "transpose" in call.name:
        source["mirror_kernel"] = keywords.get("mirror_kernel", True)
    return source
