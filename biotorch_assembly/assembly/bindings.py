"""Decide where each mask and index of a step comes from."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import TypeAdapter

from biotorch_assembly.assembly.program import Binding
from biotorch_assembly.assembly.scopes import Scope
from biotorch_assembly.assembly.sources import All, AnySource, Auto, Named, Source, Window
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.ops.signature import Options, Spec

ALL = All.model_construct(source="all")
_SOURCE: TypeAdapter[Source] = TypeAdapter(AnySource, config={"defer_build": True})


def bind_masks(
    specs: Mapping[str, Spec], options: Options, scope: Scope, path: str
) -> dict[str, Binding]:
    """A binding for each of an op's masks and indices, as seen from the step's `scope`."""
    bindings = {name: b for name, spec in specs.items() if (b := _configured(name, spec, scope))}
    for name, spec in specs.items():
        # A window gives the index and its mask together: the inputs' own belong to other slots.
        if name not in bindings and (window := _window_among(bindings, spec)):
            bindings[name] = replace(window, spec=spec)
    for name, spec in sorted(specs.items(), key=lambda item: item[1].kind != "index"):
        if name not in bindings:
            bindings[name] = _supplied_or_default(name, spec, options, scope, path, bindings)
    return {name: bindings[name] for name in specs}


def _configured(name: str, spec: Spec, scope: Scope) -> Binding | None:
    if not (found := scope.source_of(name)):
        return None
    owner, known_as = found
    source = owner.masks[known_as]
    if any(isinstance(part, Auto) for part in source.parts()):
        raise AssemblyError(
            f"{owner.key}masks.{known_as}: `auto` cannot be combined. Name a tensor."
        )
    binding = _bound(source, spec, owner, f"{owner.key}masks.{known_as}")
    limited = spec.short_axes and not isinstance(source, All | Named) and scope.find(name)
    limit = _tensor(name, spec, scope) if limited else None
    return replace(binding, limit=limit, own=owner is scope and bool(owner.key))


def _supplied_or_default(
    name: str, spec: Spec, options: Options, scope: Scope, path: str, bound: Mapping[str, Binding]
) -> Binding:
    if scope.find(name) or scope.input_name(name) != name:
        return _tensor(name, spec, scope)
    if window := _window_among(bound, spec):
        return replace(window, spec=spec)
    if default := spec.default and spec.default(options):
        source = _SOURCE.validate_python(default)
        return replace(_bound(source, spec, scope, f"{path}.{name}"), absent=True)
    return Binding(ALL, spec, absent=True) if spec.kind == "mask" else _tensor(name, spec, scope)


def _window_among(bindings: Mapping[str, Binding], spec: Spec) -> Binding | None:
    windows = (b for b in bindings.values() if isinstance(b.source, Window))
    return next((window for window in windows if window.spec.axes == spec.axes), None)


def _tensor(name: str, spec: Spec, scope: Scope) -> Binding:
    value = scope.require(name, spec.kind, f"{name} [{spec.axes}]", spec.if_absent)
    source = Named.model_construct(source="tensor", of=value.name)
    return Binding(source, spec, {value.name: value})


def _bound(source: Source, spec: Spec, scope: Scope, key: str) -> Binding:
    values = {
        part.tensor_name: scope.require(
            part.tensor_name, part.of_kind or spec.kind, f"a tensor for {key}"
        )
        for part in source.parts()
        if part.tensor_name
    }
    return Binding(source, spec, values, draw_name=key)
