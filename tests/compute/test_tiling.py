import pytest
import torch

from biotorch_assembly.compute import tiling
from biotorch_assembly.compute.tiling import tiled
from tests.compute.formulas import assert_same_function, normal


def width_for(positions):
    """The `width` at which a tile holds this many float64 positions."""
    return tiling.CPU_TILE_BYTES // (8 * positions)


@pytest.mark.parametrize("positions", [1, 2, 7, 20, 35, 1000])
@pytest.mark.parametrize(
    ("labels", "equation"),
    [
        ("bij", "bij"),
        (".jbi", "cjbi"),
        ("bi", "bic"),
        ("j", "jc"),
        ("", ""),
    ],
    ids=["in place", "axes moved", "inner axis summed", "outer axes summed", "all summed"],
)
def test_tiles_add_up_to_the_whole(labels, equation, positions):
    def whole(x, y):
        return torch.einsum(f"bijc,bcj->{equation}", x, y)

    def in_tiles(x, y):
        (result,) = tiled(
            f"bij, b.j -> {labels}",
            whole,
            x,
            y,
            width=width_for(positions),
        )
        assert result.is_contiguous()
        return result

    assert_same_function(in_tiles, whole, *normal((3, 5, 7, 2), (3, 2, 7)))


@pytest.mark.parametrize(
    ("positions", "at_least", "shapes"),
    [
        (21, 1, [(3, 7)]),
        (20, 1, [(2, 7), (1, 7)]),
        (6, 1, [(1, 4), (1, 3)] * 3),
        (1, 7, [(1, 7)] * 3),
    ],
)
def test_tiles_fit_the_budget_evenly_and_keep_inner_axes_whole(positions, at_least, shapes):
    seen = []

    def record(tile):
        seen.append(tile.shape)
        return tile

    tiled("ij -> ij", record, *normal((3, 7)), width=width_for(positions), at_least=at_least)
    assert seen == shapes


def test_a_position_wider_than_the_budget_is_a_tile_of_its_own():
    (x,) = normal((3, 2))
    (lengths,) = tiled("i -> i", lambda t: torch.tensor([len(t)]), x, width=tiling.CPU_TILE_BYTES)
    assert lengths.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("positions", "tracked", "shapes"),
    [(40, False, [(1, 4, 3), (1, 2, 6)]), (100, False, [(2, 4, 6)]), (40, True, [(2, 4, 6)])],
    ids=["own", "joint", "under autograd"],
)
def test_padding_at_the_ends_of_axes_is_not_worked_on(positions, tracked, shapes):
    keep = torch.zeros(2, 5, 7, dtype=torch.bool)
    keep[0, 3, 2] = keep[1, 1, 5] = True
    seen = []

    def masked(x, keep):
        seen.append(x.shape)
        return x * keep

    x = normal(keep.shape)[0].requires_grad_(tracked)
    width = width_for(positions)
    (result,) = tiled("bij, bij -> bij", masked, x, keep, width=width, within={"bij": keep})
    assert seen == shapes
    assert torch.equal(result, x * keep)


def test_going_backward_a_tile_gets_only_the_rows_that_it_reads():
    x, table = (x.requires_grad_() for x in normal((8,), (9,)))
    lengths = []

    def neighbours(x, own, table, held):
        lengths.append(len(table))
        return x * table[own - held[0] + 1]

    def reads(box):
        return {"k": range(box["i"].start + 1, box["i"].stop + 1)}

    arguments = x, torch.arange(8), table, torch.arange(9)
    (result,) = tiled("i, i, k, k -> i", neighbours, *arguments, width=width_for(2), reads=reads)
    result.sum().backward()
    assert lengths == [9] * 4 + [2] * 4
    assert torch.equal(table.grad, torch.cat([x.new_zeros(1), x]))
