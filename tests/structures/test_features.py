"""The template features at the distances that random calls do not reach."""

from types import SimpleNamespace

import pytest
import torch

from biotorch_assembly import template_pair_features
from tests.ops.agreement import assert_matches_oracle, each_dtype
from tests.ops.oracles import ORACLES


def glycines_at(places, dtype=torch.float32):
    positions = torch.zeros(1, 1, len(places), 37, 3, dtype=dtype)
    positions[0, 0, :, 1] = torch.tensor(places, dtype=torch.float32)
    return {
        "template_all_atom_positions": positions,
        "template_all_atom_mask": torch.ones(positions.shape[:-1], dtype=torch.bool),
        "template_aatype": torch.full(positions.shape[:3], 7),
    }


@each_dtype
@pytest.mark.parametrize(
    ("place", "bins"),
    [
        ((3.2, 0, 0), []),
        ((3.25, 0, 0), []),
        ((3.3, 0, 0), [0]),
        ((0, 4.5, 0), []),
        ((50.7, 0, 0), [37]),
        ((50.75, 0, 0), []),
        # Its squared distance rounds to that of the edge in float32.
        ((50.75, 1e-3, 0), [38]),
        ((316, 0, 0), [38]),
        ((300, 100, 0), []),
        ((317, 0, 0), []),
    ],
)
def test_bins_exclude_their_edges(place, bins, dtype):
    t = glycines_at([(0, 0, 0), place], dtype)
    assert template_pair_features(t, t, t)[0, 0, 0, 1, :39].nonzero().flatten().tolist() == bins


def test_every_bin_and_missing_beta_carbons_match_the_oracle():
    generator = torch.Generator().manual_seed(0)
    t = {
        "template_all_atom_positions": 64 * torch.rand(1, 1, 24, 37, 3, generator=generator),
        "template_all_atom_mask": torch.ones(1, 1, 24, 37, dtype=torch.bool),
        "template_aatype": torch.arange(24).view(1, 1, 24) % 22,
    }
    t["template_all_atom_positions"][0, 0, :, 3] = torch.arange(24.0)[:, None] ** 1.3 * 0.6
    t["template_all_atom_positions"] = t["template_all_atom_positions"].double()
    t["template_all_atom_mask"][0, 0, 7::6, 3] = False
    expected = ORACLES["template_pair_features"](SimpleNamespace(**t), unit_vectors=True)
    assert expected["template_pair_feat"].flatten(0, 3).any(0).all()
    assert_matches_oracle({"template_pair_feat": template_pair_features(t, t, t, True)}, expected)


def test_the_frame_has_x_towards_c_and_y_towards_n():
    t = glycines_at([(0, 0, 0), (6, 2, 3)])
    t["template_all_atom_positions"][0, 0, 0, 0] = torch.tensor([0, -0.5, 1.4])
    t["template_all_atom_positions"][0, 0, 0, 2] = torch.tensor([0, 1.5, 0])
    direction = template_pair_features(t, t, t, unit_vectors=True)[0, 0, 0, 1, 84:87]
    torch.testing.assert_close(direction, torch.tensor([2, 3, 6]) / 7)


def test_a_nan_coordinate_shows():
    t = glycines_at([(0, 0, 0), (torch.nan, 0, 0)])
    assert template_pair_features(t, t, t)[0, 0, 0, 1].isnan().any()
