"""The functions of one vector that the oracles are built from."""

from itertools import product

import torch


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
