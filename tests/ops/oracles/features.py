import math

import torch

from tests.ops.oracles.elementary import affine, grid

__all__ = ["sequence_pair_embedding", "template_pair_features"]

GLYCINE = 7


def one_hot(number, length):
    return torch.eye(length, dtype=torch.float64)[number]


def sequence_pair_embedding(t):
    positions, channels = t.w_relative.shape
    query = t.w_left.new_zeros(*t.pair_mask.shape, channels)
    for b, i, j in grid(*t.pair_mask.shape):
        types = [t.aatype[b, n].item() for n in (i, j)]
        real = all(t.pair_mask[b, n].any() or t.pair_mask[b, :, n].any() for n in (i, j))
        if real and all(0 <= number < 21 for number in types):
            offset = min(range(positions), key=lambda k: abs(k - positions // 2 - (i - j)))
            query[b, i, j] = (
                affine(one_hot(1 + types[0], 22), t, "left", True)
                + affine(one_hot(1 + types[1], 22), t, "right", True)
                + affine(one_hot(offset, positions), t, "relative", True)
                + t.recycle_norm_bias
                + t.b_recycle
            )
    return {"query": query}


def unit(vector):
    return vector / (vector @ vector + 1e-8).sqrt()


def template_pair_features(t, unit_vectors=False):
    atoms, present = t.template_all_atom_positions, t.template_all_atom_mask
    length = atoms.shape[2]
    features = atoms.new_zeros(*atoms.shape[:3], length, 88)
    for b, n, i, j in grid(*features.shape[:4]):
        residues = [(b, n, i), (b, n, j)]
        types = [t.template_aatype[residue].item() for residue in residues]
        if not all(0 <= x < 22 for x in types) or not all(present[r][:3].all() for r in residues):
            continue
        betas = [(*r, 1 if x == GLYCINE else 3) for r, x in zip(residues, types, strict=True)]
        distance = math.dist(*(atoms[x].tolist() if present[x] else [0, 0, 0] for x in betas))
        lower = [3.25 + 1.25 * k for k in range(39)]
        bins = [a < distance < z for a, z in zip(lower, [*lower[1:], 1e5**0.5], strict=True)]
        direction = atoms.new_zeros(3)
        if unit_vectors and i != j:
            nitrogen, _, carbon = atoms[b, n, i, :3] - atoms[b, n, i, 1]
            x = unit(carbon)
            z = unit(x.roll(-1) * nitrogen.roll(1) - x.roll(1) * nitrogen.roll(-1))
            y = z.roll(-1) * x.roll(1) - z.roll(1) * x.roll(-1)
            direction = torch.stack([x, y, z]) @ unit(atoms[b, n, j, 1] - atoms[b, n, i, 1])
        flags = atoms.new_tensor([*bins, all(present[x] for x in betas)])
        features[b, n, i, j] = torch.cat(
            [flags, one_hot(types[1], 22), one_hot(types[0], 22), direction, torch.ones(1)]
        )
    return {"template_pair_feat": features}
