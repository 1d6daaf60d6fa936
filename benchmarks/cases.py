"""What is timed: each op and pipeline at its published widths, its sizes and its targets."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

RADIUS = 64
ATOMS_PER_TOKEN = 8

Config = dict[str, Any]
Sizes = SimpleNamespace


@dataclass(frozen=True)
class Subject:
    """An op or a pipeline. Letters name its axes, as in docs/ops.md."""

    config: Config
    keys: Callable[[Sizes], Config]
    """The config keys that declare its widths."""
    widths: dict[str, int]
    tensors: dict[str, str]
    multiply_adds: Callable[[Sizes], float]
    """Of the matrix products in one forward pass, by the cheapest known formula."""
    lengths: list[dict[str, int]]
    targets: tuple[float, float]
    """Forward, and forward + backward."""
    output: str = "update"
    """The result that upstream returns too, and that the backward pass starts from."""
    output_axes: str = "B N N C"


def _template_keys(s: Sizes) -> Config:
    widths = {"channels": s.C, "template_channels": s.Ct}
    return widths | {"heads": s.Ht, "head_dim": s.Dt, "value_dim": s.Dt}


def _attention_keys(s: Sizes) -> Config:
    return {"channels": s.C, "heads": s.H, "head_dim": s.D}


def _hidden_keys(s: Sizes, factor: int = 1) -> Config:
    return {"channels": s.C, "hidden_channels": factor * s.C}


def _atom_keys(s: Sizes) -> Config:
    widths = {"channels": s.C, "condition_channels": s.C, "hidden_channels": 2 * s.C}
    return widths | {"heads": s.H, "head_dim": s.R}


def _stack_keys(s: Sizes, **more: Config) -> Config:
    steps = dict.fromkeys(["tri_mul_out", "tri_mul_in"], _hidden_keys(s))
    return {"repeat": s.depth, "steps": steps | more | {"transition": _hidden_keys(s, 4)}}


def _trunk_keys(s: Sizes) -> Config:
    return _stack_keys(s, tri_att_start=_attention_keys(s), tri_att_end=_attention_keys(s))


def _template_work(s: Sizes) -> float:
    return 2 * s.N**2 * s.Ht * (s.Dt * (s.C + s.Ct) + s.T * s.Ct)


def _msa_work(s: Sizes) -> float:
    return s.S * s.L * s.H * (5 * s.Cm * s.D + s.Cm + 2 * s.L * s.D) + s.L**2 * s.C * s.H


def _atom_work(s: Sizes) -> float:
    layer = 12 * s.C**2 + s.H * s.R * (5 * s.C + 2 * s.K)
    return s.A * s.depth * layer + s.tokens * s.Ct * s.C


def _multiplication_work(s: Sizes) -> float:
    return s.N**2 * s.C * (6 * s.C + s.N)


def _attention_work(s: Sizes) -> float:
    return s.N**2 * s.H * s.D * (5 * s.C + 2 * s.N)


def _outer_work(s: Sizes) -> float:
    either_order = s.N * s.F * (s.S + s.C), s.S * s.C * (s.N + s.F)
    return s.N * s.F * (2 * s.S * s.Cm + min(either_order))


def _trunk_work(s: Sizes) -> float:
    return s.depth * (2 * _multiplication_work(s) + 2 * _attention_work(s) + 8 * (s.N * s.C) ** 2)


PAIR = {"pair": "B N N C", "pair_mask": "B N N"}
TEMPLATE = {"template": "B T N N Ct", "template_mask": "B T N N", "pair_mask": "B N N"}
ATOMS = {"atom": "B A C", "condition": "B A C", "token": "B tokens Ct", "atom_to_token": "B A"}
ATOMS |= {"valid": "B A", "token_valid": "B tokens", "rope_cos": "B A R", "rope_sin": "B A R"}
TRUNK_WIDTHS = {"C": 128, "H": 4, "D": 32}
TEMPLATE_WIDTHS = {"C": 128, "Ct": 64, "Ht": 4, "Dt": 16}
# R is the head width where it must be even, for the rotary embedding.
ATOM_WIDTHS = {"C": 128, "Ct": 768, "H": 4, "R": 32}
TEMPLATE_LENGTHS = [{"N": n, "T": t} for n in (128, 768) for t in (4, 16)]
PAIR_LENGTHS = [{"N": 128}, {"N": 512}]
ATOM_LENGTHS = [{"A": 2048}, {"A": 8192}]
# From this many atoms, the decoder has higher targets.
MANY_ATOMS, MANY_ATOMS_TARGETS = 8000, (10.0, 5.0)

SUBJECTS = {
    "template_attention": Subject(
        {"op": "template_pair_attention", "mode": "attention"},
        _template_keys,
        TEMPLATE_WIDTHS,
        TEMPLATE | {"query": "B N N C"},
        _template_work,
        TEMPLATE_LENGTHS,
        (3, 2),
    ),
    "template_mean": Subject(
        {"op": "template_pair_attention", "mode": "mean"},
        _template_keys,
        TEMPLATE_WIDTHS,
        TEMPLATE,
        lambda s: s.N**2 * s.Ct * s.C,
        TEMPLATE_LENGTHS,
        (3, 2),
    ),
    "msa_attention": Subject(
        {"op": "sequence_weighted_msa_attention"},
        lambda s: {"channels": s.Cm, "bias_channels": s.C, "heads": s.H, "head_dim": s.D},
        {"Cm": 256, "C": 128, "H": 8, "D": 32},
        {"features": "B S L Cm", "bias_features": "B L L C", "sequence_keep": "B S L H"},
        _msa_work,
        [{"S": s, "L": length} for s in (64, 1024) for length in (128, 384)],
        (3.5, 2),
        output_axes="B S L Cm",
    ),
    "atom_decoder": Subject(
        {"op": "esmfold2_atom_attention_decoder", "radius": RADIUS},
        lambda s: _atom_keys(s) | {"token_channels": s.Ct},
        ATOM_WIDTHS,
        ATOMS | {"key_index": "B A K", "window_mask": "B A K"},
        _atom_work,
        ATOM_LENGTHS,
        (3, 2),
        "position_update",
        "B A 3",
    ),
    "triangle_multiplication": Subject(
        {"op": "triangle_multiplication", "direction": "outgoing"},
        _hidden_keys,
        {"C": 128},
        PAIR,
        _multiplication_work,
        PAIR_LENGTHS,
        (3, 2),
    ),
    "triangle_attention": Subject(
        {"op": "triangle_attention", "node": "starting"},
        _attention_keys,
        TRUNK_WIDTHS,
        PAIR,
        _attention_work,
        [{"N": 128}, {"N": 384}],
        (2, 1.5),
    ),
    "transition": Subject(
        {"op": "transition"},
        lambda s: _hidden_keys(s, 4),
        {"C": 128},
        PAIR,
        lambda s: 8 * (s.N * s.C) ** 2,
        PAIR_LENGTHS,
        (2, 1.5),
    ),
    "outer_product_mean": Subject(
        {"op": "outer_product_mean"},
        lambda s: {"msa_channels": s.Cm, "channels": s.C, "hidden_channels": s.F},
        {"Cm": 256, "C": 128, "F": 32},
        {"msa": "B S N Cm", "msa_mask": "B S N", "pair_mask": "B N N"},
        _outer_work,
        [{"S": 128, "N": 128}, {"S": 128, "N": 384}],
        (2, 1.5),
    ),
    "template_to_trunk": Subject(
        {"pipeline": "template_to_trunk"},
        lambda s: {"steps": {"templates": _template_keys(s), "trunk": _trunk_keys(s)}},
        TEMPLATE_WIDTHS | TRUNK_WIDTHS,
        TEMPLATE | PAIR,
        lambda s: _template_work(s) + _trunk_work(s),
        [{"N": n, "T": 4, "depth": 1} for n in (128, 256)],
        (2.5, 2),
        "pair",
    ),
    "esmfold2_pair_stack": Subject(
        {"pipeline": "esmfold2_pair_stack"},
        _stack_keys,
        {"C": 256},
        PAIR,
        lambda s: s.depth * (2 * _multiplication_work(s) + 12 * (s.N * s.C) ** 2),
        [{"N": n, "depth": 1} for n in (128, 256)],
        (2.5, 2),
        "pair",
    ),
    "esmfold2_atom_decoder": Subject(
        {"pipeline": "esmfold2_atom_decoder"},
        lambda s: {
            "steps": {
                "broadcast": {"token_channels": s.Ct},
                "layers": _atom_keys(s) | {"repeat": s.depth},
            }
        },
        ATOM_WIDTHS,
        ATOMS,
        _atom_work,
        [lengths | {"depth": 3} for lengths in ATOM_LENGTHS],
        (3, 2),
        "position_update",
        "B A 3",
    ),
    "pair_trunk": Subject(
        {"pipeline": "pair_trunk"}, _trunk_keys, TRUNK_WIDTHS, PAIR, _trunk_work, [], (1, 1), "pair"
    ),
}

EDGE_LENGTHS = {"N": 96, "L": 96, "S": 64, "T": 4, "A": 1024, "depth": 1}
EDGES: dict[str, dict[str, int]] = {
    "float64": {},
    "tiny": {"N": 16, "L": 16, "S": 16, "A": 128},
    "one_thread": {},
    "batch_8": {"N": 40, "L": 40, "S": 16, "A": 256},
    "odd_widths": {"N": 97, "L": 97, "S": 63, "T": 3, "A": 1021},
    "strided": {},
    "scattered_mask": {},
    "scattered_keys": {},
}


@dataclass(frozen=True)
class Case:
    """A subject at one size, in one direction. Its kinds of mask share a trial of the peers."""

    name: str
    lengths: Mapping[str, int]
    backward: bool = False
    edge: str = ""
    masks: list[str] = field(default_factory=lambda: ["full", "ragged"])

    @property
    def subject(self) -> Subject:
        return SUBJECTS[self.name]

    @property
    def sizes(self) -> Sizes:
        widths = self.subject.widths
        if self.edge == "odd_widths":
            widths = {axis: width - (2 if axis == "R" else 1) for axis, width in widths.items()}
        tokens = -(-self.lengths.get("A", 0) // ATOMS_PER_TOKEN)
        others = {"B": 8 if self.edge == "batch_8" else 1, "K": 2 * RADIUS + 1, "depth": 1}
        return Sizes(**others | widths | dict(self.lengths), tokens=tokens)

    @property
    def config(self) -> Config:
        """Which op or pipeline, and its options."""
        return self.subject.config | ({"radius": -1} if self.edge == "scattered_keys" else {})

    @property
    def target(self) -> float:
        many = self.lengths.get("A", 0) >= MANY_ATOMS
        targets = MANY_ATOMS_TARGETS if many else self.subject.targets
        return 1 if self.edge else targets[self.backward]

    @property
    def direction(self) -> str:
        return "backward" if self.backward else "forward"

    @property
    def words(self) -> list[str]:
        lengths = [f"{axis}={length}" for axis, length in self.lengths.items()]
        return [self.name, *lengths, *filter(None, [self.edge])]

    def resized(self, lengths: Mapping[str, int]) -> Case:
        return replace(self, lengths={k: lengths.get(k, v) for k, v in self.lengths.items()})


def table_cases() -> Iterator[Case]:
    for name, subject in SUBJECTS.items():
        for lengths in subject.lengths:
            yield from (Case(name, lengths, backward) for backward in (False, True))


def edge_cases() -> Iterator[Case]:
    for name, subject in SUBJECTS.items():
        # The three-layer decoder has no plain version: it repeats the layer of `atom_decoder`.
        if not subject.lengths or name == "esmfold2_atom_decoder":
            continue
        for edge, changes in EDGES.items():
            if edge != "scattered_keys" or "key_index" in subject.tensors:
                lengths = {axis: (EDGE_LENGTHS | changes)[axis] for axis in subject.lengths[0]}
                masks = ["scattered"] if edge == "scattered_mask" else ["full", "ragged"]
                yield from (Case(name, lengths, back, edge, masks) for back in (False, True))
