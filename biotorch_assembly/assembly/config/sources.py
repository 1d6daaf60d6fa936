"""Where a mask or an index comes from. Class fields are the config format.

`masks.ops` has the formula of each source.
"""

from collections.abc import Iterator, Sequence, Sized
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeInt

from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.signature import Kind, Spec

Dims = Sequence[int]
Count = Annotated[int, Field(ge=0, lt=2**31)]


class Strict(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, frozen=True, defer_build=True
    )


class Source(Strict):
    of_kind: ClassVar[Kind | None] = None
    """The kind of tensor that `of` names, if it differs from the target's."""

    @property
    def tensor_name(self) -> str | None:
        return of if isinstance(of := getattr(self, "of", None), str) else None

    def parts(self) -> Iterator[Source]:
        """This source and all that it combines."""
        yield self

    def forms(self, spec: Spec, rank: int) -> list[Dims]:
        """The sets of the target's axes that the named tensor may have."""
        return []

    def dims(self, spec: Spec, rank: int, lengths: Sized | None) -> Dims:
        """The form that fits a named tensor of these lengths, or else the first."""
        forms = self.forms(spec, rank)
        return next((dims for dims in forms if len(dims) == len(lengths or dims)), forms[0])

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        """Refuse a target that this source cannot fill."""
        if spec.kind == "index":
            raise AssemblyError("This source gives a mask, but an index is a tensor or a window.")


class Auto(Source):
    """The enclosing pipeline's source, else the tensor of this name, else the op's default."""

    source: Literal["auto"]


class All(Source):
    """True everywhere."""

    source: Literal["all"]


ALL = All.model_construct(source="all")


class Named(Source):
    """The tensor `of`, from the inputs or an earlier step."""

    source: Literal["tensor"]
    of: str

    def forms(self, spec: Spec, rank: int) -> list[Dims]:
        return (
            [range(rank), range(len(spec.short_axes.split()))] if spec.short_axes else [range(rank)]
        )

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        """Any target can be read from a tensor."""


class OverPairs(Source):
    """Compares a value per residue with itself, over the target's last two axes."""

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


class SameChain(OverPairs):
    """Pairs of residues with equal integers in `of`."""

    of_kind = "index"
    source: Literal["same_chain"]
    of: str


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


class OverStack(Source):
    """Selects whole templates or sequences."""

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        if not spec.short_axes:
            raise AssemblyError("This source selects templates or the sequences of an msa_mask.")


class First(OverStack):
    """The first `count` templates or sequences."""

    source: Literal["first"]
    count: Count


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


class Bernoulli(Source):
    """True with probability `keep`, drawn from the seed along `axes` (by default, all)."""

    source: Literal["bernoulli"]
    keep: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="For a dropout mask, by default what the op's dropout rate leaves."
    )
    axes: list[str] | None = None
    per_round: bool | None = Field(None, description="Whether each round draws anew.")

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        super().check(spec, shape)
        if self.keep is None:
            raise AssemblyError("This bernoulli source needs `keep`, the chance of True.")
        if unknown := set(self.axes or ()) - set(spec.axes.split()).difference(["..."]):
            raise AssemblyError(f"{min(unknown)} is not one of its axes [{spec.axes}].")


class Draw(Bernoulli):
    """A `bernoulli` source where it is used, and the name that keys its draw."""

    name: str = Field(exclude=True)
    anew: bool = Field(exclude=True)
    """Whether the name changes from round to round."""
    supplied: bool = Field(exclude=True)
    """An input of that name replaces the draw."""

    @property
    def tensor_name(self) -> str | None:
        return self.name if self.supplied else None

    def forms(self, spec: Spec, rank: int) -> list[Dims]:
        drawn = [dim for dim, axis in enumerate(spec.axes.split()) if axis in (self.axes or ())]
        return [range(rank), drawn] if drawn else [range(rank)]


class Window(Source):
    """The 2·`radius` + 1 atoms around each atom, as both `key_index` and `window_mask`."""

    source: Literal["window"]
    radius: NonNegativeInt

    def check(self, spec: Spec, shape: Sequence[int | None]) -> None:
        if len(shape) != 3 or len(set(spec.axes.split())) != 3 or spec.short_axes:
            raise AssemblyError(f"A window fills [B A K], not [{spec.axes}].")


class WindowWithin(Window):
    """A window's mask, without the keys that the inputs' own mask excludes in slots of its own."""

    mask: str
    index: str | None = None
    """Without one, the mask's slots are a window around each atom too."""


class MsaColumns(Source):
    """Pairs of residues whose columns in the MSA mask `of` each have a real entry."""

    of_kind = "mask"
    source: Literal["msa_columns"] = "msa_columns"
    of: str

    def forms(self, spec: Spec, rank: int) -> list[Dims]:
        return [range(rank)]


class Combined(Source):
    """True where all (`and`) or any (`or`) of the sources `of` are."""

    source: Literal["and", "or"]
    of: Annotated[list[AnySource], Field(min_length=1)]

    def parts(self) -> Iterator[Source]:
        yield self
        for source in self.of:
            yield from source.parts()


class Not(Source):
    """True where the source `of` is False."""

    source: Literal["not"]
    of: AnySource

    def parts(self) -> Iterator[Source]:
        yield self
        yield from self.of.parts()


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
    name: model
    for model in get_args(get_args(Tagged)[0])
    for name in get_args(model.model_fields["source"].annotation)
}


def describe(source: Source) -> str:
    """A source as one would type it on the command line."""

    def typed(value: Any) -> str:
        if isinstance(value, Named | Draw) and value.tensor_name:
            return value.tensor_name
        if isinstance(value, All | Auto):
            return value.source
        if isinstance(value, Source):
            fields = value.model_dump(exclude_defaults=True)
            names = dict.fromkeys(["source", *fields])
            return "{" + ",".join(f"{name}:{typed(getattr(value, name))}" for name in names) + "}"
        return f"[{','.join(map(typed, value))}]" if isinstance(value, list) else str(value)

    return typed(source)
