"""A type checker can refuse a mistyped keyword only if an op's annotations list every keyword."""

import inspect
import typing

import tt_tensor as tt

SHARED = {"memory_config", "output_tensor", "queue_id", "cq_id"}


def test_every_op_declares_its_keywords():
    named = [getattr(tt, name) for name in tt.__all__] + [getattr(tt.Tensor, name) for name in dir(tt.Tensor)]
    ops = [inspect.unwrap(each) for each in named if inspect.isfunction(each) and ".host_ops." in each.__module__]
    with_options = [op for op in ops if inspect.getfullargspec(op).varkw]
    assert len(with_options) > 40
    for op in with_options:
        (options,) = typing.get_args(typing.get_type_hints(op)["options"])
        assert options.__optional_keys__ | set(inspect.signature(op).parameters) >= SHARED, op
