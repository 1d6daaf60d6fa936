"""Random arguments for any op, built from its declaration, and the ways to run them."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from types import SimpleNamespace

import torch

import biotorch_assembly
from biotorch_assembly.assembly.draws import generator, normal, random_argument
from biotorch_assembly.check.sizes import axes_in, terms
from biotorch_assembly.ops.declare.axes import names_in
from biotorch_assembly.ops.declare.declaration import Op
from biotorch_assembly.ops.declare.signature import Spec
from tests.ops.modes import BUILT_IN
from tests.ops.oracles import ORACLES

MASK_KINDS = ("ragged", "gap", "padded", "sparse", "full", "empty", "trailing")
LEADING = 3
LABELS = 4
ROUND = 2


def axes_of(spec, leading=LEADING):
    return terms(spec, {f"...{dim}": 1 for dim in range(leading)})


def tensors_of(op):
    return [*op.any_mode.inputs.values(), *op.any_mode.results.values()]


def index_targets(op):
    """The axes that the op's indices point into."""
    return axes_in(Spec(spec.into) for spec in op.any_mode.inputs.values() if spec.into)


def distinct_sizes(ops):
    """A length for each axis. No two of one op are equal, so that a mix-up of axes cannot pass.

    The oracles are loops, so the sides of a pair and the commonest axes get the shortest lengths.
    """
    axes = {op: {*axes_in(tensors_of(op), LEADING), *index_targets(op)} for op in ops}
    uses = Counter(axis for op in ops for axis in sorted(axes[op]))
    specs = [spec for op in ops for spec in tensors_of(op)]
    payloads = [axes_in([spec]) for spec in specs if spec.argument != "parameters"]
    squared = {axis for names in payloads for axis in names if names.count(axis) > 1}
    batches = {names[0] for names in payloads if len(names) > 2}
    weights = (spec for spec in specs if spec.argument == "parameters")
    products = (names_in(term) for spec in weights for term in spec.axes.split())
    factors = {axis for names in products if len(names) > 1 for axis in names}
    targets = {axis for op in ops for axis in index_targets(op)}

    def shortest(axis):
        """Past 4, a mask can be ragged. A window must be able to exclude some of its targets."""
        if axis in batches or axis.startswith("..."):
            return 2
        if axis in targets - squared:
            return 11
        return 3 if axis in factors else 5

    sizes = {}
    for axis in sorted(uses, key=lambda axis: (axis not in squared, -uses[axis])):
        own = [op for op in ops if axis in axes[op]]
        taken = {sizes.get(other) for op in own for other in axes[op]}
        step = 2 if any(axis in op.even for op in own) else 1
        sizes[axis] = next(n for n in count(shortest(axis)) if n % step == 0 and n not in taken)
    return sizes


SIZES = distinct_sizes(BUILT_IN.values())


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

    @property
    def keywords(self):
        """The options, with a round and a fresh generator if the op takes them."""
        of_a_run = {"round": ROUND, "generator": generator(0, "generator")}
        return self.options | {name: of_a_run[name] for name in self.op.takes}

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
        return function(**self.dictionaries() | dictionaries, **self.keywords)

    def with_extras(self):
        return self.op.run(self.tensors, self.keywords, self.signature.results)

    def results(self):
        """Outputs and extras by name. Asking for extras changes the path, so they run apart."""
        extras = self.with_extras() if self.signature.extras else {}
        return {**extras, **self.op.run(self.tensors, self.keywords, wanted=())}

    def oracle(self):
        return ORACLES[self.op.name](SimpleNamespace(**self.tensors), **self.keywords)


def random_call(mode, masks="ragged", sizes=SIZES, numbers=None, seed=0, leading=LEADING):
    """Float64 arguments whose values float32 holds exactly."""
    numbers = mode.numbers if numbers is None else numbers
    options = vars(mode.op.options_model(**mode.choices, **numbers))
    # Scattered and repeated, and out of range at either end unless nothing is to be masked.
    indices = "scattered" if masks == "full" else "outside"
    tensors = {
        name: random_argument(
            name, spec, axes_of(spec, leading), sizes, generator(seed, name), masks, indices, LABELS
        )
        for name, spec in mode.op.signature(options).inputs.items()
    }
    return Call(mode.op, options, tensors)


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
    return normal(result.shape, generator(1, "cotangent")).to(result)


@cache
def reference(mode, masks="ragged"):
    """A mode's standard call and the oracle's answer, which is slow and so shared."""
    call = random_call(mode, masks)
    return call, evaluate(call, Call.oracle)
