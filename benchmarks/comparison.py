"""One case against its fastest peer: a trial, a check that the results agree, then turns."""

import math
from argparse import Namespace
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import inputs, meters, plain, sides, upstream
from benchmarks.cases import Case
from benchmarks.sides import Side
from biotorch_assembly.errors import is_out_of_memory
from biotorch_assembly.ops.declare.signature import Tensors

PLAIN = "plain PyTorch"
TRIAL_SECONDS = 0.2
# A call this long needs no warming up.
SLOW_SECONDS = 0.5
# Of a larger tensor, this many evenly spread elements are compared, so that both sides fit.
COMPARED = 1 << 24
# An output's largest error, over its largest element. Gradients are compared by their norms,
# since rounding moves a few units across the kink of a ReLU.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-4, 5e-3


class Entrant(NamedTuple):
    side: Side
    peer: upstream.Peer | None


class Inspection(NamedTuple):
    samples: Tensors
    """Of the results and the input gradients."""
    peak: int
    result_bytes: int


@dataclass
class Row:
    masks: str
    peer: str = ""
    rounds: int = 0
    seconds: list[float] = field(default_factory=list)
    """Ours and the peer's, as for `peaks`. Empty if the row did not fit in memory."""
    peaks: list[int] = field(default_factory=list)
    gain: float = 0
    moved_bytes: int = 0
    disagreements: list[str] = field(default_factory=list)
    failure: str = ""
    trial: dict[str, float] = field(default_factory=dict)


def compare(case: Case, settings: Namespace) -> list[Row]:
    """Needs a process of its own, whose threads and memory limit it sets."""
    torch.set_num_threads(1 if case.edge == "one_thread" else settings.threads)
    if settings.peers:
        upstream.use_checkouts(settings.peers)
    if settings.device == "cpu":
        meters.limit_memory()
    rows = [Row(masks) for masks in case.masks]
    contest = None
    for row in rows:
        try:
            contest = contest or Contest(case, settings)
            contest.fill(row)
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
    return rows


class Contest:
    def __init__(self, case: Case, settings: Namespace) -> None:
        self.case, self.settings = case, settings
        self.payloads = inputs.payloads(case, settings.device)
        self.leaves = {name: x for name, x in self.payloads.items() if x.requires_grad}
        self.peers = [] if case.edge or settings.plain else upstream.peers_of(case)
        for peer in self.peers:
            sides.randomise(peer.module, settings.device)
        # Upstream does the same work whatever its masks hold, so one trial serves all of them.
        self.trial: dict[str, float] = {}

    def fill(self, row: Row) -> None:
        case, device = self.case, self.settings.device
        masks = inputs.masks(case, row.masks, device)
        tensors = self.payloads | masks
        peers = [peer for peer in self.peers if peer.takes_masks or row.masks == "full"]
        # We return zeros at padding, where upstream's results mean nothing.
        self.defined = masks.get("valid", masks.get("pair_mask")) if peers else None
        self.arguments = case.subject.output, list(self.leaves.values()), self._cotangent()

        entrants = self._entrants(peers, tensors)
        row.trial = {name: self.trial[name] for name in entrants}
        row.peer = min(row.trial, key=row.trial.__getitem__)
        if math.isinf(row.trial[row.peer]):
            raise MemoryError
        theirs, peer = entrants[row.peer]
        model = sides.model_for(case, device, peer)
        pair = sides.ours(case, model, tensors, peer.options if peer else {}), theirs

        mine, other = (self._inspect(side) for side in pair)
        row.disagreements = disagreements(mine.samples, other.samples)
        row.peaks = [mine.peak, other.peak]
        moved = mine.result_bytes + sum(x.nbytes for x in tensors.values())
        row.moved_bytes = moved * (2 if case.backward else 1)
        timers = [partial(side.seconds, *self.arguments) for side in pair]
        rounds = meters.take_turns(timers, self.settings.seconds, self.settings.rounds)
        row.rounds, row.seconds = len(rounds), meters.medians(rounds)
        row.gain = median(b / a for a, b in rounds)

    def _cotangent(self) -> Tensor | None:
        if not self.case.backward:
            return None
        shape = inputs.shape_of(self.case, self.case.subject.output_axes)
        return self._masked(torch.randn(shape, dtype=inputs.dtype_of(self.case)))

    def _masked(self, output: Tensor) -> Tensor:
        output = output.to(self.settings.device)
        return output if self.defined is None else plain.clean(output, self.defined)

    def _entrants(self, peers: list[upstream.Peer], tensors: Tensors) -> dict[str, Entrant]:
        case, settings = self.case, self.settings
        entrants = {
            f"{peer.name}, {name}": Entrant(side, peer)
            for peer in peers
            for name, side in sides.variants(peer, case.subject.output, tensors).items()
        }
        if not peers:
            self.trial.clear()  # The plain version skips a full mask.
            model = sides.model_for(case, settings.device)
            side = sides.through_functions(plain, case, model, tensors, {})
            entrants[f"{PLAIN}, eager"] = Entrant(side, None)
        twins = {
            name.replace("eager", "compiled"): Entrant(sides.compiled(side), peer)
            for name, (side, peer) in entrants.items()
            if name.endswith("eager") and settings.compile != "none"
        }
        pool = entrants | twins
        names = [name for name in pool if settings.variant and settings.variant in name]
        if not names:  # A row that lacks the named variant has its usual trial.
            for name, (side, _) in entrants.items():
                self._try(name, side)
            ranked = sorted(twins, key=lambda name: self.trial[name.replace("compiled", "eager")])
            count = None if settings.compile == "all" else 1 if peers else 0
            names = [*entrants, *ranked[:count]]
        for name in names:
            self._try(name, pool[name].side)
        return {name: pool[name] for name in names}

    def _try(self, name: str, side: Side) -> None:
        if name in self.trial:
            return
        timer = partial(side.seconds, *self.arguments)
        try:
            if name.endswith("compiled"):
                with torch.compiler.set_stance("default"):
                    timer()
                torch.compiler.set_stance("fail_on_recompile")  # It would count as the peer's time.
            first = timer()  # It may be cold, so a fast variant gets more.
            more = meters.take_turns([timer], TRIAL_SECONDS) if first < SLOW_SECONDS else []
            self.trial[name] = min([first, *map(min, more)])
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            self.trial[name] = math.inf

    def _inspect(self, side: Side, cold: bool = True) -> Inspection:
        side.reset()
        call = partial(meters.timed, partial(side.run, *self.arguments))
        ((results, gradients), seconds), peak = meters.with_peak(call, self.settings.device)
        if cold and seconds < SLOW_SECONDS:
            # What is loaded on first use would weigh on the memory of so small a call.
            return self._inspect(side, False)
        output = self.case.subject.output
        named = {**results, output: self._masked(results[output].detach())}
        named |= {f"gradient of {name}": x for name, x in zip(self.leaves, gradients, strict=True)}
        samples = {name: _sample(x.detach()) for name, x in named.items()}
        return Inspection(samples, peak, sum(x.nbytes for x in results.values()))


def _sample(x: Tensor) -> Tensor:
    # An odd step visits every channel of a width that is a power of two.
    return x.take(torch.arange(0, x.numel(), x.numel() // COMPARED | 1, device=x.device))


def disagreements(ours: Tensors, theirs: Tensors) -> list[str]:
    """The names of the peer's tensors that ours do not match. NaN matches nothing."""

    def agrees(name: str) -> bool:
        is_gradient = name.startswith("gradient")
        order, tolerance = (2, GRADIENT_TOLERANCE) if is_gradient else (math.inf, OUTPUT_TOLERANCE)
        return bool((ours[name] - theirs[name]).norm(order) <= tolerance * theirs[name].norm(order))

    return [name for name in theirs if not agrees(name)]
