"""Decide where each mask and index of a step comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pydantic import TypeAdapter

from biotorch_assembly.assembly.program import Binding, Value
from biotorch_assembly.assembly.scopes import Scope, ScopedSource
from biotorch_assembly.assembly.sources import All, AnySource, Auto, Named, Source, Window
from biotorch_assembly.ops.signature import Options, Signature, Spec

ALL = All.model_construct(source="all")
_SOURCE: TypeAdapter[Source] = TypeAdapter(AnySource, config={"defer_build": True})


def bind_masks(
    signature: Signature, options: Options, scope: Scope, path: str
) -> dict[str, Binding]:
    """A binding for each of an op's masks and indices, as seen from the step's `scope`."""
    tensors = [*signature.inputs.values(), *signature.results.values()]
    paddings = {spec.padding for spec in tensors}
    masks = [
        _Mask(name, spec, options, scope, path, name in paddings)
        for name, spec in signature.held_by("masks", "structure").items()
    ]
    bound = {m.name: m.bind(found) for m in masks if (found := scope.sources_of(m.name))}
    for mask in masks:
        # A window gives the index and its mask together: the inputs' own belong to other slots.
        if mask.name not in bound and (window := _window_among(bound, mask.spec)):
            bound[mask.name] = window
    for mask in sorted(masks, key=lambda mask: mask.spec.kind != "index"):
        if mask.name not in bound:
            window = None if mask.is_supplied else _window_among(bound, mask.spec)
            bound[mask.name] = window or mask.bind([])
    return {mask.name: bound[mask.name] for mask in masks}


@dataclass(frozen=True)
class _Mask:
    name: str
    spec: Spec
    options: Options
    scope: Scope
    path: str
    tells_padding: bool

    @property
    def is_supplied(self) -> bool:
        return bool(self.scope.find(self.name)) or self.scope.input_name(self.name) != self.name

    def bind(self, sources: Sequence[ScopedSource]) -> Binding:
        """By the first of `sources`, which lead outwards, or else by the tensor or the default."""
        if not sources:
            return self._tensor() if self.is_supplied else self._default()
        nearest, *outer = sources
        own = nearest.scope is self.scope and bool(self.scope.key)
        parts = {type(part) for part in nearest.source.parts()}
        inherited = self.bind(outer) if Auto in parts or (own and self.tells_padding) else None
        if inherited and inherited.absent and Auto not in parts:
            inherited = None
        selects = self.spec.short_axes and not isinstance(nearest.source, All | Named)
        limit = self._limit(sources) if selects else None
        return replace(self._bound(nearest), own=own, inherited=inherited, limit=limit)

    def _limit(self, sources: Sequence[ScopedSource]) -> Binding | None:
        """The user's own mask of templates or sequences, under whatever name."""
        if named := next((s for s in sources if isinstance(s.source, Named)), None):
            return self._bound(named)
        settled = any(isinstance(part, All) for s in sources for part in s.source.parts())
        return None if settled and not self.is_supplied else self.bind([])

    def _default(self) -> Binding:
        if self.scope.inputs.unknown:
            # It may yet be supplied. A tensor of its own ties this step's sizes to no other's.
            return self._from(Value(self.name, self.spec.kind))
        if default := self.spec.default and self.spec.default(self.options):
            source = _SOURCE.validate_python(default)
            drawn_here = ScopedSource(source, self.scope, f"{self.path}.{self.name}")
            return replace(self._bound(drawn_here), absent=True)
        return Binding(ALL, self.spec, absent=True) if self.spec.kind == "mask" else self._tensor()

    def _tensor(self) -> Binding:
        spec = self.spec
        value = self.scope.require(
            self.name, spec.kind, f"{self.name} [{spec.axes}]", spec.if_absent
        )
        return self._from(value)

    def _from(self, value: Value) -> Binding:
        source = Named.model_construct(source="tensor", of=value.name)
        return Binding(source, self.spec, {value.name: value})

    def _bound(self, scoped: ScopedSource) -> Binding:
        source, scope, key = scoped
        values = {
            name: scope.require(name, part.of_kind or self.spec.kind, f"a tensor for {key}")
            for part in source.parts()
            if (name := part.tensor_name)
        }
        return Binding(source, self.spec, values, key)


def _window_among(bindings: Mapping[str, Binding], spec: Spec) -> Binding | None:
    windows = (b for b in bindings.values() if isinstance(b.source, Window))
    return next((replace(w, spec=spec) for w in windows if w.spec.axes == spec.axes), None)
