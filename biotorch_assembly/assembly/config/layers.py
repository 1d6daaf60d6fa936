"""A step is described in layers: its shipped config, the user's file, then overrides.

Later layers win, and each remembers where it was written, for messages.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

from biotorch_assembly.assembly.config.schema import Settings, StepFields, keys_of
from biotorch_assembly.files.documents import Place

CHOICES = ("op", "pipeline")


@dataclass(frozen=True)
class Layer:
    values: Mapping[str, Any]
    file: Path | None = None
    place: Place = ()
    within: tuple[Path, ...] = ()
    """The files that led to this one, itself included."""
    weights_overridden: bool = False
    swapped_out: bool = False
    """It described an op or a pipeline that a later layer replaced."""

    def locate(self, *keys: object) -> str:
        place = ".".join(map(str, (*self.place, *keys)))
        return ": ".join(filter(None, [str(self.file or ""), place]))

    def without(self, keys: Collection[str]) -> Layer:
        return replace(self, values={k: v for k, v in self.values.items() if k not in keys})

    def without_steps(self) -> Layer:
        """A `steps` that is no mapping stays: it is an op's option, or a mistake."""
        return self.without(["steps"]) if isinstance(self.values.get("steps"), Mapping) else self

    def for_op_that_reads(self, names: Collection[str]) -> Layer:
        """After a swap, without the `read` and `masks` of tensors that only the old op had."""
        kept = {
            field: {name: value for name, value in entries.items() if name in names}
            for field in ("read", "masks")
            if self.swapped_out and isinstance(entries := self.values.get(field), Mapping)
        }
        return replace(self, values={**self.values, **kept})

    def with_shortcuts(self, shortcuts: Mapping[str, list[str]]) -> Layer:
        """With each shortcut moved to its steps, unless the layer sets it there too."""
        steps, keys = dict(self.steps), shortcuts.keys() & self.without_steps().values.keys()
        for key in keys:
            for name in shortcuts[key]:
                if isinstance(own := steps.get(name, {}), Mapping):
                    steps[name] = {key: self.values[key], **own}
        rest = self.without(keys)
        return replace(rest, values={**rest.values, "steps": steps}) if steps else rest

    @property
    def choice(self) -> dict[str, Any]:
        """What the layer says the step runs, if it says."""
        return {key: self.values[key] for key in CHOICES if self.values.get(key) is not None}

    @property
    def steps(self) -> Mapping[str, Any]:
        steps = self.values.get("steps")
        return steps if isinstance(steps, Mapping) else {}

    @property
    def restructures(self) -> bool:
        """Whether it removes a step at any depth, or says what one runs."""
        inner = [Layer(step) for step in self.steps.values() if isinstance(step, Mapping)]
        return None in self.steps.values() or any(s.choice or s.restructures for s in inner)

    @property
    def defines_steps(self) -> bool:
        inner = (Layer(step) for step in self.steps.values() if isinstance(step, Mapping))
        return any(step.choice or step.defines_steps for step in inner)


def after_swaps(layers: Sequence[Layer]) -> list[Layer]:
    """Naming another op or pipeline drops the old one's options and steps, and keeps the wiring."""
    wiring = {*keys_of(StepFields), *keys_of(Settings)} - {"example", "description"}
    kept: list[Layer] = []
    current: dict[str, Any] = {}
    for layer in layers:
        if layer.choice and current and layer.choice != current:
            kept = [
                replace(old.without(set(old.values) - wiring), swapped_out=True) for old in kept
            ]
        current = layer.choice or current or ({"steps": True} if layer.defines_steps else {})
        kept.append(layer)
    return kept


def merged(layers: Iterable[Layer]) -> dict[str, Any]:
    """The layers as one mapping. A null removes a key."""
    own = (layer.without(["weights"]) if layer.weights_overridden else layer for layer in layers)
    return reduce(_merge, (layer.values for layer in own), {})


def inner_layers(layers: Sequence[Layer]) -> Iterator[tuple[str, Layer]]:
    """What each layer says of each inner step. Its values may turn out to be no mapping."""
    naming_weights = [n for n, layer in enumerate(layers) if layer.values.get("weights")]
    for number, layer in enumerate(layers):
        # A later layer's `weights` replaces the inner steps' files, or it would have no effect.
        overridden = layer.weights_overridden or number < max(naming_weights, default=0)
        for name, values in layer.steps.items():
            place = (*layer.place, "steps", name)
            yield name, replace(layer, values=values, place=place, weights_overridden=overridden)


def locate(layers: Sequence[Layer], keys: Sequence[object]) -> str:
    """Where a key was written: in the last layer that holds the most of its path."""

    def depth(layer: Layer) -> int:
        values: Any = layer.values
        for count, key in enumerate(keys):
            if not isinstance(values, Mapping) or key not in values:
                return count
            values = values[key]
        return len(keys)

    return max(reversed(layers), key=depth).locate(*keys)


def _merge(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    # Another mask source does not inherit the fields of the one it replaces.
    swapped = "source" in new and new["source"] != old.get("source")
    result = {} if swapped else dict(old)
    for key, value in new.items():
        if value is None:
            result.pop(key, None)
        else:
            result[key] = _merge_value(result.get(key), value)
    return result


def _merge_value(old: Any, new: Any) -> Any:
    if not isinstance(new, Mapping):
        return new
    if isinstance(old, list):
        # An override such as of.1.max=3 reaches into a list.
        by_position = {str(position): item for position, item in enumerate(old)}
        if new.keys() <= by_position.keys():
            return list(_merge(by_position, new).values())
    return _merge(old if isinstance(old, Mapping) else {}, new)
