"""Decide where each mask and index of a step comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from biotorch_assembly.assembly.config.sources import (
    ALL,
    All,
    AnySource,
    Auto,
    Bernoulli,
    Combined,
    Draw,
    Named,
    Not,
    Outer,
    Source,
    Window,
    WindowWithin,
    terms_of,
)
from biotorch_assembly.assembly.graph.builder import Place
from biotorch_assembly.assembly.graph.nodes import Mask, Value
from biotorch_assembly.assembly.graph.scopes import Scope, ScopedSource
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.declare.signature import Options, Signature, Spec

_SOURCE: TypeAdapter[Source] = TypeAdapter(AnySource, config={"defer_build": True})


def choose_masks(
    signature: Signature, options: Options, scope: Scope, place: Place
) -> dict[str, Mask]:
    """The source of each of an op's masks and indices, as seen from the step's `scope`."""
    masks = [
        _Wanted(name, spec, options, scope, place, name in signature.paddings)
        for name, spec in signature.held_by("masks", "structure").items()
    ]
    bound = {m.name: m.choose(found) for m in masks if (found := scope.sources_of(m.name))}
    for mask in masks:
        # A window gives the index and its mask together: the inputs' own belong to other slots.
        if mask.name not in bound and (window := _window_among(bound, mask.spec)):
            bound[mask.name] = window
    if any(isinstance(chosen.source, Window) for chosen in bound.values()):
        bound |= _masks_of_window(masks, bound)
    for mask in sorted(masks, key=lambda mask: mask.spec.kind != "index"):
        if mask.name not in bound:
            window = None if mask.is_supplied else _window_among(bound, mask.spec)
            bound[mask.name] = window or mask.choose([])
    return {mask.name: bound[mask.name] for mask in masks}


@dataclass(frozen=True)
class _Wanted:
    name: str
    spec: Spec
    options: Options
    scope: Scope
    place: Place
    tells_padding: bool

    @property
    def is_supplied(self) -> bool:
        return bool(self.scope.find(self.name)) or self.scope.input_name(self.name) != self.name

    def choose(self, sources: Sequence[ScopedSource]) -> Mask:
        """By the first of `sources`, which lead outwards, or else by the tensor or the default."""
        if not sources:
            return self._tensor() if self.is_supplied else self._default()
        nearest, *outer = sources
        own = nearest.scope is self.scope and bool(self.scope.key)
        parts = {type(part) for part in nearest.source.parts()}
        inherited = self.choose(outer) if Auto in parts or (own and self.tells_padding) else None
        if inherited and inherited.absent and Auto not in parts:
            inherited = None
        source = nearest.source
        narrows = self.spec.kind == "mask" and not isinstance(source, All | Named | Window)
        limit = self._limit(sources) if narrows else None
        if self.spec.dropout and isinstance(source, Bernoulli) and source.keep is None:
            return replace(self._dropout(source), key=nearest.key, within=limit)
        chosen = replace(self._bound(nearest), own=own, inherited=inherited, within=limit)
        _refuse_widening(chosen)
        return chosen

    def _limit(self, sources: Sequence[ScopedSource]) -> Mask | None:
        """The inputs' own mask: what a pipeline around the source makes of one, or the tensor."""
        for number, scoped in enumerate(sources[1:], 1):
            if masks := [
                term for term in terms_of(scoped.source) if isinstance(term, Named | Outer)
            ]:
                source = Combined.model_construct(source="and", of=masks) if masks[1:] else masks[0]
                return self.choose([scoped._replace(source=source), *sources[number + 1 :]])
        if self.is_supplied:
            return self._tensor()
        settled = any(isinstance(part, All) for s in sources for part in s.source.parts())
        is_open = not settled and not self.scope.inputs.unknown
        return Mask(ALL, self.spec, absent=True) if is_open else None

    def _default(self) -> Mask:
        if self.scope.inputs.unknown:
            # It may yet be supplied. A tensor of its own ties this step's sizes to no other's.
            return self._from(Value(self.name, self.spec.kind, f"{self.name} of {self.place.role}"))
        if self.spec.dropout and self.options[self.spec.dropout]:
            drawn = self._dropout(Bernoulli.model_construct(source="bernoulli"))
            return replace(drawn, absent=True)
        if default := self.spec.default and self.spec.default(self.options):
            return replace(self._made_here(_SOURCE.validate_python(default)), absent=True)
        return Mask(ALL, self.spec, absent=True) if self.spec.kind == "mask" else self._tensor()

    def _dropout(self, source: Bernoulli) -> Mask:
        keep = 1 - self.options[self.spec.dropout or ""]
        return self._made_here(source.model_copy(update={"keep": keep}))

    def _made_here(self, source: Source) -> Mask:
        """Drawn under the step's path, and so anew in each round."""
        name = f"{self.place.path}.{self.name}"
        return self._bound(ScopedSource(source, self.scope, ""), name)

    def _tensor(self) -> Mask:
        spec = self.spec
        value = self.scope.require(
            self.name, spec.kind, f"{self.name} [{spec.axes}]", spec.if_absent
        )
        return self._from(value)

    def _from(self, value: Value) -> Mask:
        source = Named.model_construct(source="tensor", of=value.name)
        return Mask(source, self.spec, {value.name: value})

    def _bound(self, scoped: ScopedSource, draw_name: str = "") -> Mask:
        source, scope, key = scoped
        source = self._named(source, draw_name or key, bool(draw_name))
        values = {
            name: scope.require(name, part.of_kind or self.spec.kind, f"a tensor for {key}")
            for part in source.parts()
            if (name := part.tensor_name)
        }
        return Mask(source, self.spec, values, key)

    def _named(self, source: Source, name: str, has_rounds: bool) -> Source:
        """The source with a name for each of its draws."""
        if isinstance(source, Not):
            return source.model_copy(update={"of": self._named(source.of, name, has_rounds)})
        if isinstance(source, Combined):
            of = [self._named(each, f"{name}.{n}", has_rounds) for n, each in enumerate(source.of)]
            return source.model_copy(update={"of": of})
        if not isinstance(source, Bernoulli):
            return source
        if source.per_round and self.place.rounds and not has_rounds:
            name += f"@{self.place.rounds}"
        supplied, anew = name in self.scope.inputs.values, has_rounds or bool(source.per_round)
        return Draw(**source.model_dump(), name=name, supplied=supplied, anew=anew)


def _refuse_widening(chosen: Mask) -> None:
    """Within the inputs' own mask, its `not` is empty and an `or` with it changes nothing."""
    limit, inherited = chosen.within, chosen.inherited
    if not limit or not isinstance(limit.source, Named):
        return

    def is_own(source: Source) -> bool:
        if isinstance(source, Auto):
            return (
                inherited is not None
                and inherited.tensors == limit.tensors
                and not inherited.within
            )
        return isinstance(source, Named) and chosen.tensors[source.of] in limit.tensors.values()

    for term in terms_of(chosen.source):
        operands = (
            [term.of] if isinstance(term, Not) else term.of if isinstance(term, Combined) else []
        )
        if any(map(is_own, operands)):
            raise AssemblyError(
                f"{chosen.key} can only remove entries from the inputs' {limit.text}, so its "
                f"`{term.source}` of that mask cannot take effect. Save the mask under another "
                "name, and use that name in the source."
            )


def _masks_of_window(masks: Sequence[_Wanted], bound: Mapping[str, Mask]) -> dict[str, Mask]:
    """A window has slots of its own, but switches on no key that the inputs' mask excludes."""
    narrowed = {}
    for mask in (mask for mask in masks if mask.spec.kind == "mask" and mask.is_supplied):
        if not (window := _window_among(bound, mask.spec)):
            continue
        own = mask.choose([])
        indices = (m for m in masks if m.spec.kind == "index" and m.spec.axes == mask.spec.axes)
        index = next((m.choose([]).tensors for m in indices if m.is_supplied), {})
        source = WindowWithin(
            **window.source.model_dump(),
            mask=next(iter(own.tensors)),
            index=next(iter(index), None),
        )
        own = replace(window, source=source, tensors={**index, **own.tensors})
        chosen = bound[mask.name]
        if not isinstance(chosen.source, All | Named):
            narrowed[mask.name] = replace(chosen, within=own)
    return narrowed


def _window_among(chosen: Mapping[str, Mask], spec: Spec) -> Mask | None:
    windows = (b for b in chosen.values() if isinstance(b.source, Window))
    return next((replace(w, spec=spec) for w in windows if w.spec.axes == spec.axes), None)
