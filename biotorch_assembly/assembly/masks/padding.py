"""Carry padding to the places where no op's own mask covers it.

Each op ignores the padding of what it reads and zeroes that of what it makes. That leaves three
gaps: the sum of a residual, glue ops that were given no mask, and ops that have no padding mask.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from biotorch_assembly.assembly.config.sources import MsaColumns, Named, terms_of
from biotorch_assembly.assembly.run.program import (
    Add,
    Binding,
    Call,
    Clear,
    Instruction,
    Padding,
    Value,
)
from biotorch_assembly.ops.declare.axes import ANY_AXES


def carry_padding(
    instructions: Sequence[Instruction], outputs: Mapping[str, Value]
) -> tuple[list[Instruction], dict[str, Value]]:
    _pad_pair_like_msa([call for call in instructions if isinstance(call, Call)])
    groups = _Groups(instructions)
    carried: list[Instruction] = []

    def cleared(value: Value, position: int) -> Value:
        if not (padding := groups.padding_of(value, position)):
            return value
        result = Value(value.name, value.kind, value.sizes, made_at=position)
        carried.append(Clear(value, padding, result))
        return result

    for position, call in enumerate(instructions):
        if isinstance(call, Call):
            for name, spec in call.signature.held_by("activations").items():
                if spec.padding is None:
                    call.floats[name] = cleared(call.floats[name], position)
                elif _inherits(call.masks[spec.padding]):
                    padding = groups.padding_of(call.floats[name], position)
                    call.masks[spec.padding] = padding or call.masks[spec.padding]
        carried.append(call)
    sums = {add.result for add in instructions if isinstance(add, Add)}
    end = len(instructions)
    outputs = {name: cleared(v, end) if v in sums else v for name, v in outputs.items()}
    return carried, outputs


def _pad_pair_like_msa(calls: Sequence[Call]) -> None:
    """Without a pair mask, an MSA's padded columns would be real residues in the pair's steps."""
    msa_masks = {
        value
        for call in calls
        if isinstance(binding := call.masks.get("msa_mask"), Binding)
        for part in binding.parts()
        for term in terms_of(part.source)
        if isinstance(term, Named)
        if (value := part.values[term.of]).header and len(value.header.shape) == 3
    }
    if len(msa_masks) != 1 or len(calls) == 1:
        return
    (msa_mask,) = msa_masks
    batch, _, residues = msa_mask.shape or ()
    name, pair_shape = msa_mask.name, [batch, residues, residues]

    def padded(binding: Binding) -> Binding:
        if binding.absent:
            return replace(binding, source=MsaColumns(of=name), values={name: msa_mask})
        limit, inherited = (other and padded(other) for other in (binding.limit, binding.inherited))
        return replace(binding, limit=limit, inherited=inherited)

    for call in calls:
        mask = call.masks.get("pair_mask")
        if isinstance(mask, Binding) and call.axes.lengths(mask.spec.axes) == pair_shape:
            call.masks["pair_mask"] = padded(mask)


def _inherits(mask: Binding | Padding) -> bool:
    return isinstance(mask, Binding) and mask.absent and mask.spec.axes == ANY_AXES


def padding_by(call: Call, name: str) -> Padding:
    """The padding that one of a call's masks tells."""
    mask = call.masks[name]
    return (
        mask
        if isinstance(mask, Padding)
        else Padding({name: _with_padded_columns(call, name, mask)})
    )


def _with_padded_columns(call: Call, name: str, mask: Binding) -> Binding:
    """A residue that an op's pair mask pads is a padded column of its MSA too."""
    pair_mask, axes = call.masks.get("pair_mask"), mask.spec.axes.split()
    if name != "msa_mask" or not isinstance(pair_mask, Binding) or pair_mask.keeps_all:
        return mask
    covers_columns = len(axes) == 3 and pair_mask.spec.axes.split() == [axes[0], *axes[2:] * 2]
    return replace(mask, pair_mask=pair_mask) if covers_columns else mask


class _Groups:
    """Tensors that have the same positions, with the masks that steps apply to them."""

    def __init__(self, instructions: Sequence[Instruction]) -> None:
        self.joined_to: dict[Value, Value] = {}
        uses = [use for instruction in instructions for use in self._join(instruction)]
        self.masks: dict[Value, dict[str, Binding]] = defaultdict(dict)
        self.read_unmasked: set[Value] = set()
        for value, mask in uses:
            if mask is None:
                self.read_unmasked.add(self._group(value))
            else:
                tensors = [id(needed) for needed in mask.needs()]
                self.masks[self._group(value)][f"{mask} {mask.key} {tensors}"] = mask

    def padding_of(self, value: Value, position: int) -> Padding | None:
        """What all steps agree is padding, if the instruction at `position` can know it."""
        group = self._group(value)
        padding = Padding(self.masks[group])
        masks = padding.masks.values()
        if not masks or any(mask.keeps_all for mask in masks):
            return None
        # One step's own mask says nothing of what another step, which has none, should see.
        if group in self.read_unmasked and any(m.own and not m.inherited for m in masks):
            return None
        return padding if all(needed.made_at < position for needed in padding.needs()) else None

    def _join(self, instruction: Instruction) -> list[tuple[Value, Binding | None]]:
        """Join what the instruction relates, and return each of its tensors with its mask."""
        if isinstance(instruction, Add):
            self._unite([instruction.target, instruction.update, instruction.result])
        if not isinstance(instruction, Call):
            return []
        uses: list[tuple[Value, Binding | None]] = []
        read = instruction.signature.held_by("activations")
        tensors = [(instruction.floats[name], spec) for name, spec in read.items()]
        uses += [(value, None) for value, spec in tensors if not spec.padding]
        tensors += [(v, instruction.signature.results[n]) for n, v in instruction.results.items()]
        for name, mask in instruction.masks.items():
            padded = [value for value, spec in tensors if spec.padding == name]
            if _inherits(mask) and padded:
                self._unite(padded)
            elif isinstance(mask, Binding):
                # One step's narrower mask does not make padding of what its pipeline keeps.
                masks = [mask, mask.inherited] if mask.own and mask.inherited else [mask]
                masks = [_with_padded_columns(instruction, name, each) for each in masks]
                uses += [(value, each) for value in padded for each in masks]
        return uses

    def _unite(self, values: list[Value]) -> None:
        first, *others = dict.fromkeys(map(self._group, values))
        self.joined_to |= dict.fromkeys(others, first)

    def _group(self, value: Value) -> Value:
        while value in self.joined_to:
            value = self.joined_to[value]
        return value
