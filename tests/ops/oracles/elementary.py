"""The functions of one vector that the oracles are built from."""

from itertools import product

import torch


def reads(included):
    """`included(t, **options)` gives, for some activations, the positions that the oracle reads."""

    def decorate(oracle):
        oracle.included = included
        return oracle

    return decorate


def unpadded(pair_mask):
    """[B,N]. A residue is padding if its whole row and its whole column are False."""
    return pair_mask.any(1) | pair_mask.any(2)


def both(residues):
    return residues[:, :, None] & residues[:, None]


def grid(*lengths):
    return product(*map(range, lengths))


def softmax(logits):
    """The weights of a list of scalars."""
    logits = torch.stack(logits)
    powers = (logits - logits.max().detach()).exp()
    return powers / powers.sum()


def rms(x, eps):
    return x / ((x * x).mean() + eps).sqrt()


def normalised(x, scale, bias, eps):
    return rms(x - x.mean(), eps) * scale + bias


def silu(x):
    return x * x.sigmoid()


def weighted_sum(weights, vectors):
    return sum(weight * vector for weight, vector in zip(weights, vectors, strict=True))


def affine(x, t, name, bias):
    """`x·w_name`, plus `b_name` if `bias`."""
    product = x @ getattr(t, f"w_{name}")
    return product + getattr(t, f"b_{name}") if bias else product
