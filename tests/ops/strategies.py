"""Hypothesis strategies for small calls of any op, and for the memory layout of their tensors."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from biotorch_assembly.check.sizes import power
from tests.ops.calls import MASK_KINDS, SIZES, index_targets, random_call
from tests.ops.modes import BUILT_IN, modes_of

EXAMPLES_PER_OP = 25


def for_each_op(where=lambda op: True):
    """Run a property of `op` and Hypothesis's `data`, with a share of examples for every op."""
    chosen = {name: op for name, op in BUILT_IN.items() if where(op)}
    assert chosen, "pytest would skip a property that no op is left for"

    def decorate(test):
        test = settings(max_examples=EXAMPLES_PER_OP)(given(data=st.data())(test))
        return pytest.mark.parametrize("op", chosen.values(), ids=list(chosen))(test)

    return decorate


@st.composite
def calls(draw, op):
    mode = draw(st.sampled_from(modes_of(op)))
    # One seed picks all sizes: drawn one by one, most of so few examples would be all ones.
    random = Random(seed := draw(st.integers(0, 2**16)))
    largest = draw(st.sampled_from([3, 4, 2, 1]))
    sizes = {axis: random.randint(1, largest) * (2 if axis in op.even else 1) for axis in SIZES}
    for axis in index_targets(op):
        if axis not in op.even and power(op.any_mode, axis) == 1:
            sizes[axis] = random.randint(1, 2 * largest - 1)
    numbers = mode.numbers
    for name, usual in mode.numbers.items():
        changed = numbers | {name: draw(st.sampled_from([usual, *mode.edges(name)]))}
        numbers = changed if mode.accepts(changed) else numbers
    return random_call(
        mode,
        masks=draw(st.sampled_from(MASK_KINDS)),
        sizes=sizes,
        numbers=numbers,
        seed=seed,
        leading=random.randint(1, 3),
    )


def transposed(x, dim):
    return x.movedim(dim, -1).contiguous().movedim(-1, dim)


def sliced(x, dim):
    return x.repeat_interleave(2, dim)[(slice(None),) * dim + (slice(1, None, 2),)]


def expanded(x, dim):
    """Stride 0 along `dim`. Unlike the other layouts, this changes the values."""
    return x.narrow(dim, 0, 1).expand(x.shape)


@st.composite
def strided_calls(draw, op):
    """Calls in which every tensor has a layout of its own."""
    random = Random(draw(st.integers(0, 2**16)))

    def laid_out(x):
        layout = random.choice([transposed, sliced, expanded, lambda x, _: x])
        return layout(x, random.randrange(x.ndim))

    return draw(calls(op)).mapped(laid_out)
