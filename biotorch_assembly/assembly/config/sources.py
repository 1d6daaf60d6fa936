"""Where a mask or an index comes from. Class fields are the config format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt
from torch import Tensor

from biotorch_assembly.assembly.draws import generator
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.signature import Kind, Spec

Dims = Sequence[int]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, frozen=True, defer_build=True
    )


@dataclass(frozen=True)
class Target:
    """The tensor that a source must fill."""

    spec: Spec
    shape: tuple[int, ...]
    tensors: Mapping[str, Tensor]
    inherited: Callable[[], Tensor] | None
    seed: int
    draw_name: str
    device: torch.device

    def spread(self, tensor: Tensor, dims: Dims) -> Tensor:
        """A tensor that has the axes `dims` of the target, made to broadcast over the others."""
        return tensor[tuple(slice(None) if d in dims else None for d in range(len(self.shape)))]

    def count(self, dim: int) -> Tensor:
        """0, 1, 2, ... along one axis."""
        return self.spread(torch.arange(self.shape[dim], device=self.device), [dim])


class Source(Strict):
    of_kind: ClassVar[Kind | None] = None
    """The kind of tensor that `of` names, if it differs from the target's."""

    @property
    def tensor_name(self) -> str | None:
        return None

    def parts(self) -> Iterator["Source"]:
        """This source and all that it combines."""
        yield self

    def forms(self, spec: Spec, rank: int) -> list[Dims]:
        """The sets of the target's axes that the named tensor may have."""
        return []

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        """Refuse a target that this source cannot fill."""
        if spec.kind == "index":
            raise AssemblyError("This source gives a mask, but an index is a tensor or a window.")

    def build(self, target: Target) -> Tensor:
        """A tensor that broadcasts to the target's shape."""
        raise NotImplementedError

    def _named_tensor(self, target: Target) -> Tensor:
        tensor = target.tensors[self.tensor_name or ""]
        if (self.of_kind or target.spec.kind) == "mask" and tensor.dtype != torch.bool:
            tensor = _zeros_and_ones(self.tensor_name, tensor)
        forms = {len(dims): dims for dims in self.forms(target.spec, len(target.shape))}
        return target.spread(tensor, forms[tensor.ndim])


def _zeros_and_ones(name: str | None, tensor: Tensor) -> Tensor:
    mask = tensor == 1
    if not (mask | (tensor == 0)).all():
        raise AssemblyError(
            f"The mask {name} holds values other than 0 and 1. Save it as bool, with True for "
            "what takes part: in an additive mask of 0 and -1e9, that is `mask == 0`."
        )
    return mask


class Auto(Source):
    """The enclosing pipeline's source, else the tensor of this name, else the op's default."""

    source: Literal["auto"]

    def build(self, target: Target) -> Tensor:
        assert target.inherited
        return target.inherited()


class All(Source):
    """True everywhere."""

    source: Literal["all"]

    def build(self, target: Target) -> Tensor:
        return torch.ones((), dtype=torch.bool, device=target.device)


ALL = All.model_construct(source="all")


class Named(Source):
    """The tensor `of`, from the inputs or an earlier step."""

    source: Literal["tensor"]
    of: str

    @property
    def tensor_name(self) -> str:
        return self.of

    def forms(self, spec: Spec, rank: int) -> list[Dims]:
        return (
            [range(rank), range(len(spec.short_axes.split()))] if spec.short_axes else [range(rank)]
        )

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        """Any target can be read from a tensor."""

    def build(self, target: Target) -> Tensor:
        return self._named_tensor(target)


class OverPairs(Source):
    """Compares a value per residue with itself, over the target's last two axes."""

    of: str | None

    @property
    def tensor_name(self) -> str | None:
        return self.of

    def forms(self, spec: Spec, rank: int) -> list[Dims]:
        return [(0, rank - 1), (*range(rank - 2), rank - 1)]

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        terms = spec.axes.split()
        if len(shape) < 3 or shape[-1] != shape[-2] or len(set(terms[-2:])) > 1:
            raise AssemblyError(f"This source fills a mask over pairs, not one of [{spec.axes}].")


class Outer(OverPairs):
    """Pairs of residues that the residue mask `of` both keeps."""

    of_kind = "mask"
    source: Literal["outer"]
    of: str

    def build(self, target: Target) -> Tensor:
        keep = self._named_tensor(target)
        return keep & keep.mT


class SameChain(OverPairs):
    """Pairs of residues with equal integers in `of`."""

    of_kind = "index"
    source: Literal["same_chain"]
    of: str

    def build(self, target: Target) -> Tensor:
        chain = self._named_tensor(target).long()
        return chain == chain.mT


class Band(OverPairs):
    """Pairs with `min` <= |i - j| <= `max`, counted by position or by the residue numbers `of`."""

    of_kind = "index"
    source: Literal["band"]
    of: str | None = None
    min: Count = 0
    max: Count | None = None

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        super().check(spec, shape)
        if self.max is not None and self.min > self.max:
            raise AssemblyError(f"The band's min, {self.min}, exceeds its max, {self.max}.")

    def build(self, target: Target) -> Tensor:
        last = len(target.shape) - 1
        number = self._named_tensor(target).long() if self.of else target.count(last)
        separation = (number - number.mT).abs()
        return separation.clamp(self.min, self.max) == separation


class OverStack(Source):
    """Selects whole templates or sequences."""

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        if not spec.short_axes:
            raise AssemblyError("This source selects templates or the sequences of an msa_mask.")


class First(OverStack):
    """The first `count` templates or sequences."""

    source: Literal["first"]
    count: Count

    def build(self, target: Target) -> Tensor:
        return target.count(1) < self.count


class Chosen(OverStack):
    """The templates or sequences at `indices`, counted from 0."""

    source: Literal["chosen"]
    indices: list[Count]

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        super().check(spec, shape)
        if shape[1] and max(self.indices, default=0) >= shape[1]:
            raise AssemblyError(
                f"Index {max(self.indices)} is chosen, but indices run from 0 to {shape[1] - 1}."
            )

    def build(self, target: Target) -> Tensor:
        indices = torch.tensor(self.indices, dtype=torch.long, device=target.device)
        return torch.isin(target.count(1), indices)


class Bernoulli(Source):
    """True with probability `keep`, drawn from the seed along `axes` (by default, all)."""

    source: Literal["bernoulli"]
    keep: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="For a dropout mask, by default what the op's dropout rate leaves."
    )
    axes: list[str] | None = None

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        super().check(spec, shape)
        if self.keep is None:
            raise AssemblyError("This bernoulli source needs `keep`, the chance of True.")
        if unknown := set(self.axes or ()) - set(spec.axes.split()).difference(["..."]):
            raise AssemblyError(f"{min(unknown)} is not one of its axes [{spec.axes}].")

    def build(self, target: Target) -> Tensor:
        assert self.keep is not None
        shape = target.shape
        if self.axes is not None:
            terms = target.spec.axes.split()
            shape = tuple(n if a in self.axes else 1 for a, n in zip(terms, shape, strict=False))
        seeded = generator(target.seed, target.draw_name)
        uniform = torch.rand(shape, generator=seeded, dtype=torch.float32, device="cpu")
        return (uniform < self.keep).to(target.device)


class Window(Source):
    """The 2·`radius` + 1 atoms around each atom, as both `key_index` and `window_mask`."""

    source: Literal["window"]
    radius: NonNegativeInt

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        if len(shape) != 3 or len(set(spec.axes.split())) != 3 or spec.short_axes:
            raise AssemblyError(f"A window fills [B A K], not [{spec.axes}].")

    def build(self, target: Target) -> Tensor:
        _, atoms, slots = target.shape
        line = torch.arange(-self.radius, atoms + self.radius, device=target.device)
        if target.spec.kind == "mask":
            line = (line >= 0) & (line < atoms)
        return line.unfold(0, slots, 1)


class WindowWithin(Window):
    """A window's mask, without the keys that the inputs' own mask excludes in slots of its own."""

    mask: str
    index: str | None = None
    """Without one, the mask's slots are a window around each atom too."""

    def build(self, target: Target) -> Tensor:
        own, (batch, atoms, slots) = target.tensors[self.mask], target.shape
        if self.index:
            offset = target.tensors[self.index].long()
            fits = offset.shape == own.shape
        else:
            offset = torch.arange(own.shape[-1], device=own.device) - own.shape[-1] // 2
            fits = own.shape[-1] % 2 == 1
        if not fits or own.shape[:-1] != (batch, atoms):
            rule = f"like {self.index}" if self.index else "with an odd K, as a window has"
            raise AssemblyError(
                f"{self.mask} {list(own.shape)} must be [{batch}, {atoms}, K], {rule}."
            )
        offset = offset - target.count(1) if self.index else offset
        own = own if own.dtype == torch.bool else _zeros_and_ones(self.mask, own)
        # Keys outside the window go to a spare slot at either end.
        slot = (offset + self.radius + 1).clamp_(0, slots + 1)

        def holds(marked: Tensor) -> Tensor:
            return own.new_zeros(batch, atoms, slots + 2).scatter_(2, slot * marked, True)

        return super().build(target) & (holds(own) | ~holds(~own))[..., 1:-1]


class MsaColumns(Source):
    """Pairs of residues whose columns in the MSA mask `of` each have a real entry."""

    source: Literal["msa_columns"] = "msa_columns"
    of: str

    def build(self, target: Target) -> Tensor:
        real = target.tensors[self.of].bool().any(1)
        return real[:, :, None] & real[:, None]


class Combined(Source):
    """True where all (`and`) or any (`or`) of the sources `of` are."""

    source: Literal["and", "or"]
    of: Annotated[list["AnySource"], Field(min_length=1)]

    def parts(self) -> Iterator[Source]:
        yield self
        for source in self.of:
            yield from source.parts()

    def build(self, target: Target) -> Tensor:
        masks = (
            source.build(replace(target, draw_name=f"{target.draw_name}.{number}"))
            for number, source in enumerate(self.of)
        )
        return reduce(torch.logical_and if self.source == "and" else torch.logical_or, masks)


class Not(Source):
    """True where the source `of` is False."""

    source: Literal["not"]
    of: "AnySource"

    def parts(self) -> Iterator[Source]:
        yield self
        yield from self.of.parts()

    def build(self, target: Target) -> Tensor:
        return ~self.of.build(target)


def terms_of(source: Source) -> Iterator[Any]:
    """The sources that must all hold for this one to hold."""
    if isinstance(source, Combined) and source.source == "and":
        for term in source.of:
            yield from terms_of(term)
    else:
        yield source


def _from_word(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return {"source": value} if value in SOURCES else {"source": "tensor", "of": value}


Tagged = Annotated[
    Auto | All | Named | Outer | SameChain | Band | First | Chosen | Bernoulli | Window
    | Combined | Not,
    Field(discriminator="source"),
]  # fmt: skip
AnySource = Annotated[Tagged, BeforeValidator(_from_word, json_schema_input_type=Tagged | str)]

SOURCES: dict[str, type[Source]] = {
    "auto": Auto,
    "all": All,
    "tensor": Named,
    "outer": Outer,
    "same_chain": SameChain,
    "band": Band,
    "first": First,
    "chosen": Chosen,
    "bernoulli": Bernoulli,
    "window": Window,
    "and": Combined,
    "or": Combined,
    "not": Not,
}


def describe(source: Source) -> str:
    """A source as one would type it on the command line."""

    def typed(value: Any) -> str:
        if isinstance(value, Named):
            return value.of
        if isinstance(value, All | Auto):
            return value.source
        if isinstance(value, Source):
            fields = value.model_dump(exclude_defaults=True)
            names = dict.fromkeys(["source", *fields])
            return "{" + ",".join(f"{name}:{typed(getattr(value, name))}" for name in names) + "}"
        return f"[{','.join(map(typed, value))}]" if isinstance(value, list) else str(value)

    return typed(source)
