"""The contestants of a row: ours, the plain version, and each way to run an upstream class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

import biotorch_assembly
from benchmarks import plain
from benchmarks.cases import Case, Config
from benchmarks.inputs import dtype_of
from benchmarks.meters import timed
from benchmarks.upstream import Peer
from biotorch_assembly.assembly.config.registry import all_ops
from biotorch_assembly.assembly.pipeline import Pipeline
from biotorch_assembly.ops.declare.signature import Tensors

MULTIPLICATIONS = {
    "tri_mul_out": ("triangle_multiplication", {"direction": "outgoing"}),
    "tri_mul_in": ("triangle_multiplication", {"direction": "incoming"}),
}
TRUNK = MULTIPLICATIONS | {
    "tri_att_start": ("triangle_attention", {"node": "starting"}),
    "tri_att_end": ("triangle_attention", {"node": "ending"}),
    "transition": ("transition", {}),
}
STACK = MULTIPLICATIONS | {"transition": ("transition", {"activation": "swiglu"})}


@dataclass
class Side:
    """One way to compute a row, on tensors that it was given beforehand."""

    forward: Callable[[], Tensors]
    parameters: list[Tensor]
    reset: Callable[[], object] = lambda: None
    """Not timed: restores what an in-place variant overwrote."""

    def run(
        self, output: str, leaves: list[Tensor], cotangent: Tensor | None
    ) -> tuple[Tensors, list[Tensor]]:
        """The results and, given a cotangent, the gradients of `leaves`."""
        with torch.set_grad_enabled(cotangent is not None):
            results = self.forward()
        if cotangent is None:
            return results, []
        gradients = torch.autograd.grad(
            results[output], leaves + self.parameters, cotangent, allow_unused=True
        )
        return results, list(gradients[: len(leaves)])

    def seconds(self, *arguments: Any) -> float:
        self.reset()
        return timed(partial(self.run, *arguments))[1]


def randomise(module: nn.Module, device: str) -> None:
    """Upstream starts gates and output projections at zero, where any result would agree."""
    torch.manual_seed(2)
    for name, parameter in module.eval().named_parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=parameter.shape[1] ** -0.5)
        else:
            nn.init.normal_(parameter, mean=name.endswith("weight"), std=0.1)
    module.to(device)


def model_for(case: Case, device: str, peer: Peer | None = None) -> Pipeline:
    """With the peer's weights, read from its `state_dict` as a user's checkpoint would be."""
    config = case.config | case.subject.keys(case.sizes)
    if peer is None:
        return biotorch_assembly.assemble(config, weights="random").to(device, dtype_of(case))
    with TemporaryDirectory() as folder:
        file = Path(folder, "peer.safetensors")
        save_file(peer.module.state_dict(), file)
        return biotorch_assembly.assemble(
            peer.loads_as or config | peer.options, weights=str(file), device=device
        )


def ours(case: Case, model: Pipeline, tensors: Tensors, options: Config) -> Side:
    if "pipeline" in case.config:
        return Side(partial(model, tensors), list(model.parameters()))
    return through_functions(biotorch_assembly, case, model, tensors, options)


def through_functions(
    library: ModuleType, case: Case, model: Pipeline, tensors: Tensors, options: Config
) -> Side:
    """Our functions or their plain namesakes, with no `Pipeline` around them."""
    floats = {name: x for name, x in tensors.items() if x.is_floating_point()}
    masks = {name: x for name, x in tensors.items() if x.dtype == torch.bool}
    indices = {name: x for name, x in tensors.items() if x.dtype == torch.long}
    w: dict[str, Tensor] = dict(model.named_parameters())
    if "pipeline" in case.config:
        steps = [
            (getattr(library, op), dict(model.get_submodule(path).named_parameters()), keywords)
            for path, op, keywords in _steps(case)
        ]
        return Side(partial(plain.pair_pipeline, steps, floats, masks), list(w.values()))
    w = {name.rpartition(".")[2]: x for name, x in w.items()}  # See `Peer.loads_as`.
    options = case.config | options
    op = options.pop("op")
    call = partial(getattr(library, op), floats, w, masks, *filter(None, [indices]), **options)
    names = list(all_ops()[op].any_mode.outputs)
    return Side(lambda: plain.named(call(), names), list(w.values()))


def _steps(case: Case) -> Iterator[tuple[str, str, Config]]:
    templates, stack = case.name == "template_to_trunk", case.name == "esmfold2_pair_stack"
    if templates:
        yield "templates", "template_pair_attention", {}
    for number in range(case.sizes.depth):
        for name, (op, options) in (STACK if stack else TRUNK).items():
            yield f"{'trunk.' * templates}{number}.{name}", op, options | {"bias": not stack}


def variants(peer: Peer, output: str, tensors: Tensors) -> dict[str, Side]:
    """The ways to run an upstream class without a compiler, eager first."""

    def side(keywords: Config) -> Side:
        own = dict(prepared)
        result = Side(lambda: {output: peer.forward(own, **keywords)}, parameters)
        if keywords.get("inplace_safe") and "pair" in own:
            result.reset = lambda: own.update(pair=prepared["pair"].clone())
        return result

    ways: dict[str, Config] = {"eager": {}, **peer.variants}
    prepared = peer.prepare(tensors)
    parameters: list[Tensor] = list(peer.module.parameters())
    return {name: side(keywords) for name, keywords in ways.items()}


def compiled(side: Side) -> Side:
    """The compiler is not even imported until the first call."""
    forward = cache(lambda: torch.compile(side.forward, dynamic=False))
    return Side(lambda: forward()(), side.parameters)
