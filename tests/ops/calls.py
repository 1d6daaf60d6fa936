"""Random arguments for any op, built from its declaration, and the ways to run them."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from types import SimpleNamespace

import torch

import biotorch_assembly
from biotorch_assembly.ops.declare.declaration import Op
from tests.ops.modes import NUMBERS
from tests.ops.oracles import ORACLES

# No two axes of one op are equally long, so that a mix-up of axes cannot pass.
SIZES = {
    **{"...0": 2, "...1": 5, "...2": 3},
    **{"B": 2, "H": 3, "D": 4, "N": 5, "L": 5, "S": 7, "T": 7, "K": 10, "A": 11, "R": 7},
    **{"C": 6, "Cq": 6, "Co": 7, "F": 9, "V": 9, "Cb": 8, "Cm": 8, "Ct": 8, "Cc": 7},
}
MASK_DENSITIES = {"ragged": 0.85, "padded": 1.0, "sparse": 0.3, "full": 1.0, "empty": 0.0}
MASK_DENSITIES |= {"trailing": 0.85}


@dataclass(frozen=True)
class Call:
    op: Op
    options: dict
    tensors: dict = field(repr=False)

    @property
    def signature(self):
        return self.op.signature(self.options)

    @property
    def floats(self):
        return [name for name, tensor in self.tensors.items() if tensor.is_floating_point()]

    def with_tensors(self, **tensors):
        return replace(self, tensors=self.tensors | tensors)

    def with_options(self, **options):
        return replace(self, options=self.options | options)

    def mapped(self, function, names=None):
        names = self.tensors if names is None else names
        return self.with_tensors(**{name: function(self.tensors[name]) for name in names})

    def to(self, dtype):
        return self.mapped(lambda tensor: tensor.to(dtype), self.floats)

    def tracking(self, names):
        """The same call with these tensors as new leaves of the graph."""
        return self.mapped(lambda tensor: tensor.detach().requires_grad_(), names)

    def dictionaries(self):
        return {
            argument: {name: self.tensors[name] for name in self.signature.held_by(argument)}
            for argument in self.op.arguments
        }

    def public(self, **dictionaries):
        """What the function in `biotorch_assembly` returns."""
        function = getattr(biotorch_assembly, self.op.name)
        return function(**self.dictionaries() | dictionaries, **self.options)

    def with_extras(self):
        return self.op.run(self.tensors, self.options, self.signature.results)

    def results(self):
        """Outputs and extras by name. Asking for extras changes the path, so they run apart."""
        extras = self.with_extras() if self.signature.extras else {}
        return {**extras, **self.op.run(self.tensors, self.options, wanted=())}

    def oracle(self):
        return ORACLES[self.op.name](SimpleNamespace(**self.tensors), **self.options)


def axes_of(spec, leading=3):
    return spec.axes.replace("...", " ".join(f"...{dim}" for dim in range(leading))).split()


def length_of(term, sizes):
    return math.prod(int(name) if name.isdigit() else sizes[name] for name in term.split("*"))


def random_call(mode, masks="ragged", sizes=SIZES, numbers=None, seed=0, leading=3):
    """Float64 arguments whose values float32 holds exactly."""
    if numbers is None:
        numbers = {name: NUMBERS[name][0] for name in mode.numeric_options}
    options = vars(mode.op.options_model(**mode.choices, **numbers))
    generator = torch.Generator().manual_seed(seed)
    tensors = {}
    for name, spec in mode.op.signature(options).inputs.items():
        shape = [length_of(term, sizes) for term in axes_of(spec, leading)]
        if spec.kind == "mask":
            tensors[name] = random_mask(name, shape, masks, generator)
        elif spec.kind == "index":
            # Scattered and repeated, and out of range at either end unless nothing is to be masked.
            margin = int(masks != "full")
            tensors[name] = torch.randint(
                -margin, length_of(spec.into, sizes) + margin, shape, generator=generator
            )
        else:
            fan_in = shape[0] if name.startswith("w") else 1
            tensors[name] = (torch.randn(shape, generator=generator) / fan_in**0.5).double()
    return Call(mode.op, options, tensors)


def random_mask(name, shape, kind, generator):
    def position(length):
        return int(torch.randint(length, (), generator=generator))

    mask = torch.rand(shape, generator=generator) < MASK_DENSITIES[kind]
    if kind == "ragged" and len(shape) > 2:
        # Chance would rarely give a pair without templates, an atom without slots or an empty row.
        for dim in range(1, len(shape)):
            mask[*(slice(None) if d == dim else position(n) for d, n in enumerate(shape))] = False
    if kind in ("ragged", "padded"):
        item, padding = position(shape[0]), position(shape[-1])
        (mask[item] if len(shape) > 1 else mask)[..., padding] = False
        if name == "pair_mask":
            mask[item, padding] = False
    if kind == "trailing":
        # As in a batch: each item ends in padding, and each in a different amount.
        for number, item in enumerate(mask):
            for dim, length in enumerate(item.shape):
                item.movedim(dim, 0)[max(length - 2 + number, 0) :] = False
    return mask


def evaluate(call, run=Call.results, tracked=None):
    """The results by name, and under `(result, tensor)` the gradient from each result alone."""
    tracked = call.floats if tracked is None else tracked
    call = call.tracking(tracked)
    leaves = [call.tensors[name] for name in tracked]
    found = {}
    for name, result in run(call).items():
        found[name] = result.detach()
        if not result.is_floating_point():
            continue
        gradients = map(torch.zeros_like, leaves)
        if result.requires_grad:
            gradients = torch.autograd.grad(
                result, leaves, cotangent(result), retain_graph=True, materialize_grads=True
            )
        found |= {(name, leaf): g for leaf, g in zip(tracked, gradients, strict=True)}
    return found


def cotangent(result):
    """Uneven weights: under equal ones, a softmax has no gradient."""
    return torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result)


@cache
def reference(mode, masks="ragged"):
    """A mode's standard call and the oracle's answer, which is slow and so shared."""
    call = random_call(mode, masks)
    return call, evaluate(call, Call.oracle)
