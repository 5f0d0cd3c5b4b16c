"""What all strategies share: Hypothesis itself, weighted choices, and arguments that may be strategies."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from tt_tensor import extras
from tt_tensor.arguments import expect

if TYPE_CHECKING:
    import hypothesis
    from hypothesis import strategies as st
else:
    st = extras.require("hypothesis.strategies", extra="testing")
    hypothesis = extras.require("hypothesis", extra="testing")

__all__ = ["ONE_IN_FOUR", "Drawable", "as_strategy", "choice", "drawn", "hypothesis", "st", "suiting"]

T = TypeVar("T")
Drawable: TypeAlias = T | st.SearchStrategy[T]

_CHOICES = 512


def choice(options: Sequence[T]) -> st.SearchStrategy[T]:
    """Draw one of `options`, and shrink toward the first. One that is listed several times comes that much more often.

    Hypothesis makes most examples by putting one draw in place of another, and takes the first option where that does
    not fit. Lists of one length always fit, so sizes do not all decay to 1.
    """
    length = max(len(options), _CHOICES)
    return st.sampled_from([options[at * len(options) // length] for at in range(length)])


ONE_IN_FOUR = choice([False, False, False, True])


def as_strategy(argument: Drawable[T]) -> st.SearchStrategy[T]:
    return argument if isinstance(argument, st.SearchStrategy) else st.just(argument)


def drawn(draw: st.DrawFn, argument: Drawable[T]) -> T:
    return draw(argument) if isinstance(argument, st.SearchStrategy) else argument


def suiting(draw: st.DrawFn, argument: Drawable[T], kind: type[T], name: str, suits: Callable[[T], bool]) -> T:
    """Draw a value that suits. A fixed one is returned as it is, and whatever it does not suit says why."""
    if isinstance(argument, st.SearchStrategy):
        return draw(argument.filter(lambda each: suits(expect(each, kind, name))))
    return expect(argument, kind, name)
