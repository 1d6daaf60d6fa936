"""How an op states its tensors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field
from torch import Tensor

from biotorch_assembly.compute.masking import real_pairs

Tensors = Mapping[str, Tensor]
Options = Mapping[str, Any]
Kind = Literal["float", "mask", "index"]
Epsilon = Annotated[float, Field(gt=0, description="Added inside the root of each norm.")]
Bias = Annotated[bool, Field(description="Whether the projections have biases.")]

STACK_MASKS = ("template_mask", "msa_mask")
PADDING_MASKS = (*STACK_MASKS, "pair_mask", "valid")
"""How the names of masks end that tell padding, whatever an op declares."""

ARGUMENT_KINDS: dict[str, Kind] = {
    "activations": "float",
    "parameters": "float",
    "masks": "mask",
    "structure": "index",
}


@dataclass(frozen=True)
class Spec:
    """One tensor of an op. A plain string stands for a `Spec` with only its axes."""

    axes: str
    kind: Kind = "float"
    """Follows from the argument that holds the tensor; only an output needs to say."""
    padding: str | None = None
    """The op's mask that tells which positions are padding. It has all axes but the last."""
    real: Callable[[Tensor], Tensor] | None = None
    """For a mask: its real positions, where those are more than its True entries."""
    short_axes: str | None = None
    """For a mask over a stack of templates or sequences: its first two axes, which suffice."""
    into: str | None = None
    """For an index: the axis that its values point into."""
    in_range_where: str | None = None
    """For an index: a pipeline refuses a value out of range wherever this mask is real."""
    optional: bool = False
    """For a mask: the function may be called without it. A pipeline always passes it."""
    dropout: str | None = None
    """For a mask that is dropout, and so is off in `eval()`: the option that holds its rate."""
    default: Callable[[Options], Mapping[str, Any] | None] | None = None
    """For a mask or an index: the source that stands in when it is absent, given the options."""
    if_absent: str = ""
    """What to tell a user who left the tensor out where there is no default."""
    softmax: int | None = None
    """For attention weights: the position of the axis along which they sum to 1."""
    mean_over: int | None = None
    """For attention weights with three axes of residues: the one that a report averages over."""
    title: str = ""
    """For attention weights: their heading in a report."""
    argument: str = ""


def signature(**groups: Mapping[str, str | Spec]) -> Signature:
    """Tensors by the argument that holds them, plus `outputs`, `extras` and `scratch`.

    The arguments are `activations`, `parameters`, `masks` and `structure`. `extras` are results
    that a pipeline can ask for but the function does not return. `scratch` lists whole-size
    temporaries, for the memory estimate.
    """
    specs = {
        group: {name: Spec(spec) if isinstance(spec, str) else spec for name, spec in held.items()}
        for group, held in groups.items()
    }
    inputs = {
        name: replace(_by_convention(name, spec), kind=kind, argument=argument)
        for argument, kind in ARGUMENT_KINDS.items()
        for name, spec in specs.pop(argument, {}).items()
    }
    return Signature(inputs, **specs)


def _is_batch_then_stack(terms: list[str]) -> bool:
    is_second = len(terms) > 1 and terms[0] != "..." and terms.count(terms[1]) == 1
    return is_second and {"T", "S"}.isdisjoint([terms[0], *terms[2:]])


def _by_convention(name: str, spec: Spec) -> Spec:
    """The field's usual masks mean the same in every op, a user's too."""
    terms = spec.axes.split()
    if name.endswith(STACK_MASKS) and _is_batch_then_stack(terms):
        return replace(spec, short_axes=spec.short_axes or " ".join(terms[:2]))
    if name == "pair_mask" and len(terms) == 3 and terms[1] == terms[2]:
        return replace(spec, real=spec.real or real_pairs)
    return spec


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, Spec]
    outputs: dict[str, Spec] = field(default_factory=dict)
    extras: dict[str, Spec] = field(default_factory=dict)
    scratch: dict[str, Spec] = field(default_factory=dict)

    def __or__(self, other: Signature) -> Signature:
        return Signature(
            self.inputs | other.inputs,
            self.outputs | other.outputs,
            self.extras | other.extras,
            self.scratch | other.scratch,
        )

    @property
    def required(self) -> Signature:
        """Without the optional masks."""
        return replace(self, inputs={n: s for n, s in self.inputs.items() if not s.optional})

    @property
    def paddings(self) -> set[str]:
        """The masks that some tensor names as its `padding`."""
        specs = (*self.inputs.values(), *self.results.values())
        return {spec.padding for spec in specs if spec.padding}

    @property
    def results(self) -> dict[str, Spec]:
        return self.outputs | self.extras

    def held_by(self, *arguments: str) -> Mapping[str, Spec]:
        return {name: spec for name, spec in self.inputs.items() if spec.argument in arguments}
