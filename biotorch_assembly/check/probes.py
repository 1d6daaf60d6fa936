"""Facts that a declaration leaves open, found by running the op itself."""

from dataclasses import replace

import torch
from torch import Tensor

from biotorch_assembly.check.cases import FLOATS, Case, Recipe, draw
from biotorch_assembly.check.comparison import named
from biotorch_assembly.check.evaluation import Evaluation, Fault, evaluate, ours
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Tensors

# Residue types with and without gap and unknown, nucleotides, and a flag.
LABEL_COUNTS = (22, 21, 20, 4, 2)
SATURATING = (1e7, 1e8)


def answer(case: Case, tracked: tuple[str, ...] = ()) -> Evaluation | None:
    """The op's own float64 answer, or None for a case that it refuses or has no finite one for."""
    try:
        found = evaluate(ours(case), case.plain(), tracked)
    except Fault:
        return None
    return found if all(x.isfinite().all() for x in named(found, case).values()) else None


def agree(first: Evaluation | None, second: Evaluation | None, case: Case, within: float) -> bool:
    if not first or not second:
        return False
    pairs = zip(named(first, case).values(), named(second, case).values(), strict=True)
    return all(
        a.shape == b.shape and a.double().allclose(b.double(), within, within) for a, b in pairs
    )


def with_labels(op: Op, recipe: Recipe) -> Recipe:
    """The recipe with as many labels as the op takes. Raises if the op does not run at all."""
    for labels in LABEL_COUNTS:
        if answer(case := draw(op, replace(recipe, labels=labels, masks="full"))):
            return replace(recipe, labels=labels)
    try:
        evaluate(ours(case), case)
        problem = "gives NaN or Inf"
    except Fault as fault:
        problem = str(fault)
    raise AssemblyError(
        f"The registered {op.name} is the reference, but on random tensors of its declared axes "
        f"({dict(case.sizes)}) it {problem}. Mend the op or its declaration."
    )


def logit_tensors(case: Case) -> list[str]:
    """The declared ones, or else each tensor whose growth moves the results towards a limit."""
    floats = case.signature.held_by(*FLOATS)
    if case.op.logits is not None:
        return [name for name in case.op.logits if name in floats]

    def saturates(name: str) -> bool:
        large, larger = (answer(case.scaled(name, factor)) for factor in SATURATING)
        return agree(large, larger, case, 1e-4) and not agree(answer(case), large, case, 0.1)

    return list(filter(saturates, floats))


def filled(case: Case, excluded: Tensors, value: float) -> Case:
    return case.changed(lambda name, x: x.masked_fill(excluded[name], value), "activations")


def excluded_payloads(case: Case) -> Tensors | None:
    """The entries of each activation that may hold anything, or None if there are none.

    With NaN in every float, a gradient is NaN wherever arithmetic leads to it and 0 only behind a
    mask. A merely zero gradient, as of the query of a pair with one template, does not count.
    """
    activations = case.signature.held_by("activations")

    def padding(name: str) -> Tensor:
        x, mask = case.tensors[name], activations[name].padding or ""
        if mask not in case.tensors or case.tensors[mask].shape != x.shape[:-1]:
            return torch.zeros_like(x, dtype=torch.bool)
        real = case.signature.inputs[mask].real or torch.clone
        return ~real(case.tensors[mask])[..., None].expand_as(x)

    declared = {name: padding(name) for name in activations}
    unread = dict(declared)
    try:
        all_nan = case.plain().changed(lambda _, x: x * torch.nan, *FLOATS)
        gradients = evaluate(ours(case), all_nan, ("activations",)).gradients
    except Fault:
        gradients = {}
    for name in activations:
        if found := [
            g == 0 for (_, leaf), g in gradients.items() if leaf == name and g is not None
        ]:
            unread[name] = unread[name] | torch.stack(found).all(0).all(-1, keepdim=True)
    for excluded in unread, declared:
        if any(where.any() for where in excluded.values()):
            clean, dirty = (answer(filled(case, excluded, x), FLOATS) for x in (0, torch.nan))
            if agree(clean, dirty, case, 1e-10):
                return excluded
    return None
