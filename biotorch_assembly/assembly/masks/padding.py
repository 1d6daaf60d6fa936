"""Find the padding of tensors in the places where no op's own mask covers it.

Each op ignores the padding of what it reads and zeroes that of what it makes. That leaves three
gaps: the sum of a residual, glue ops that were given no mask, and ops that have no padding mask.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter

from biotorch_assembly.assembly.config.sources import ALL, MsaColumns, Named, terms_of
from biotorch_assembly.assembly.graph.nodes import (
    RESULT,
    Graph,
    Mask,
    Node,
    StepOp,
    Value,
    distinct_masks,
    is_step,
    steps_of,
)
from biotorch_assembly.assembly.graph.shapes import Shapes
from biotorch_assembly.files.checkpoints.names import without_rounds
from biotorch_assembly.ops.declare.axes import ANY_AXES
from biotorch_assembly.ops.declare.signature import Spec

SHARE_COLUMNS = (("msa_mask", 3), ("residue_mask", 2))
ANY_MASK = Spec(ANY_AXES, "mask")


def with_pair_padded_like_msa(graph: Graph, shapes: Shapes) -> Graph:
    """Without a pair mask, an MSA's padded columns would be real residues in the pair's steps."""
    steps = steps_of(graph.nodes)
    msa_masks = {
        value: value.header.shape
        for mask, (_, name) in distinct_masks(steps).items()
        if name == "msa_mask"
        for part in mask.parts()
        for term in terms_of(part.source)
        if isinstance(term, Named)
        if (value := part.tensors[term.of]).header and len(value.header.shape) == 3
        if not value.role
    }
    if len(msa_masks) != 1 or len(steps) == 1:
        return graph
    ((msa_mask, (batch, _, residues)),) = msa_masks.items()

    @cache
    def padded(mask: Mask) -> Mask:
        if mask.absent:
            name = msa_mask.name
            return replace(mask, source=MsaColumns(of=name), tensors={name: msa_mask})
        within, inherited = (other and padded(other) for other in (mask.within, mask.inherited))
        return replace(mask, within=within, inherited=inherited)

    def changed(node: Node) -> Node:
        mask = node.op.masks.get("pair_mask") if is_step(node) else None
        if not mask or shapes.axes(node).lengths(mask.spec.axes) != [batch, residues, residues]:
            return node
        return replace(
            node, op=node.op._replace(masks={**node.op.masks, "pair_mask": padded(mask)})
        )

    return Graph(list(map(changed, graph.nodes)), graph.outputs)


def inherits_padding(mask: Mask) -> bool:
    return mask.absent and mask.spec.axes == ANY_AXES


def shares_columns(masks: Mapping[str, Mask], name: str) -> bool:
    """Whether a residue that an op's pair mask pads is a padded column of the mask `name` too."""
    pair_mask, axes = masks.get("pair_mask"), masks[name].spec.axes.split()
    if (name, len(axes)) not in SHARE_COLUMNS or not pair_mask or pair_mask.keeps_all:
        return False
    return pair_mask.spec.axes.split() == [axes[0], axes[-1], axes[-1]]


class Padding:
    """Groups the tensors that have the same positions, with the masks that steps apply to them."""

    def __init__(self, nodes: Sequence[Node], alike: Sequence[tuple[Value, Value]]) -> None:
        self._joined_to: dict[Value, Value] = {}
        self._masks: dict[Value, dict[Hashable, Mask]] = defaultdict(dict)
        self._read_unmasked: set[Value] = set()
        self._with_columns = cache(lambda mask, pair_mask: replace(mask, pair_mask=pair_mask))
        self._agreed: dict[Value, Mask | None] = {}
        self._known: dict[Value, dict[Hashable, Mask]] = defaultdict(dict)
        self._later: dict[Value, deque[tuple[int, Mask]]] = defaultdict(deque)
        """The masks not known yet, each after the position of the last node that it needs."""
        for values in alike:
            self._unite(values)
        for node in nodes:
            if not is_step(node) and node.op.alike:
                self._unite([*(node.inputs[name] for name in node.op.alike), node.outputs[RESULT]])
        for value, mask in [use for node in steps_of(nodes) for use in self._uses(node)]:
            if mask:
                identity = mask.text, mask.key, mask.needs, *(draw.name for draw in mask.draws)
                self._masks[self._group(value)][identity] = mask
            else:
                self._read_unmasked.add(self._group(value))
        made_at = {value: at for at, node in enumerate(nodes) for value in node.outputs.values()}
        for group, masks in self._masks.items():
            placed = [
                (max((made_at.get(v, -1) for v in m.needs), default=-1), m) for m in masks.values()
            ]
            self._later[group] += sorted(placed, key=itemgetter(0))

    def of(self, value: Value, position: int) -> Mask | None:
        """True where any step regards the tensor's position as real.

        Masks that are not made before the node at `position` have no say. The latest of each source
        then stands for it. Positions must not decrease from one call to the next.
        """
        group = self._group(value)
        later, known = self._later[group], self._known[group]
        if group not in self._agreed or (later and later[0][0] < position):
            while later and later[0][0] < position:
                _, mask = later.popleft()
                known[mask.key, without_rounds(mask.text)] = mask
            masks = tuple((known if later else self._masks[group]).values())
            # One step's own mask says nothing of what another step, which has none, should see.
            is_narrow = any(mask.own and not mask.inherited for mask in masks) and (
                later or group in self._read_unmasked
            )
            is_padded = masks and not is_narrow and not any(mask.keeps_all for mask in masks)
            self._agreed[group] = Mask(ALL, ANY_MASK, padding_of=masks) if is_padded else None
        return self._agreed[group]

    def _uses(self, node: Node[StepOp]) -> Iterator[tuple[Value, Mask | None]]:
        """Each of a step's tensors with the mask of its padding. Glue ops join theirs instead."""
        signature, masks = node.op.signature, node.op.masks
        padded = defaultdict(list)
        for name, value in node.inputs.items():
            padded[signature.inputs[name].padding].append(value)
        yield from ((value, None) for value in padded[None])
        for name, spec in signature.results.items():
            padded[spec.padding].append(node.outputs[name])
        for name in filter(padded.__contains__, masks):
            mask = masks[name]
            if inherits_padding(mask):
                self._unite(padded[name])
                continue
            # One step's narrower mask does not make padding of what its pipeline keeps.
            for each in [mask, mask.inherited] if mask.own and mask.inherited else [mask]:
                if shares_columns(masks, name):
                    each = self._with_columns(each, masks["pair_mask"])
                yield from ((value, each) for value in padded[name])

    def _unite(self, values: Sequence[Value]) -> None:
        first, *others = dict.fromkeys(map(self._group, values))
        self._joined_to |= dict.fromkeys(others, first)

    def _group(self, value: Value) -> Value:
        while value in self._joined_to:
            value = self._joined_to[value]
        return value
