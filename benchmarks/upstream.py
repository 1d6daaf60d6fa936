"""The upstream classes that compute each subject, and the ways in which each can be run."""

import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import Mock

import torch
from torch import Tensor, nn

from benchmarks.cases import RADIUS, Case, Config
from biotorch_assembly.ops.declare.signature import Tensors

ESMFOLD = "transformers.models.esm.modeling_esmfold"
ESMFOLD2 = "transformers.models.esmfold2.modeling_esmfold2"
CHECKOUTS = {"openfold": "openfold/openfold", "rfdiffusion": "RFdiffusion/rfdiffusion"}
# Compiled extensions and heavy imports that the timed classes never call.
UNUSED = ["attn_core_inplace_cuda", "openfold.utils.feats", "dgl", "rfdiffusion.util"]
INF = 1e9


def float_masks(tensors: Tensors) -> dict[str, Tensor]:
    return {name: x.float() if name.endswith("_mask") else x for name, x in tensors.items()}


@dataclass
class Peer:
    name: str
    module: nn.Module
    forward: Callable[..., Tensor]
    """Takes the prepared tensors, and the keywords of a variant."""
    variants: dict[str, Config] = field(default_factory=dict)
    """Besides eager, which has no keywords."""
    options: Config = field(default_factory=dict)
    """What our op needs to compute the same."""
    loads_as: Config | None = None
    """The config that reads the module's `state_dict`, if the subject's own does not."""
    prepare: Callable[[Tensors], Tensors] = float_masks
    """Not timed: puts masks in the form that upstream keeps them in."""
    takes_masks: bool = True


def use_checkouts(folder: Path) -> None:
    """Make the checkouts importable, without the `__init__` that imports all of OpenFold."""
    warnings.filterwarnings("ignore", "Using a non-tuple sequence", module="openfold")
    sys.path.append(str(folder / "site"))
    for name, path in CHECKOUTS.items():
        if (folder / path).is_dir():
            sys.modules[name] = package = ModuleType(name)
            package.__path__ = [str(folder / path)]
    sys.modules.update({name: Mock() for name in UNUSED})


def peers_of(case: Case) -> list[Peer]:
    found = [name for name in CHECKOUTS if name in sys.modules]
    found += ["transformers"] if find_spec("transformers") else []
    return [peer for package in found for peer in BUILDERS[package](case)]


def _chunks(case: Case, length: int, sizes: tuple[int, ...] = (4, 16, 64)) -> dict[str, Config]:
    """Under autograd each chunk costs a gradient of full size, so only a few can pay."""
    sizes = (-(-length // 4),) if case.backward else sizes
    return {f"chunk {size}": {"chunk_size": size} for size in sizes if size < length}


def _in_place(case: Case, chunks: dict[str, Config], key: str = "chunk_size") -> dict[str, Config]:
    if case.backward:
        return {}
    return {
        f"in place, {name}": {"inplace_safe": True, key: keywords["chunk_size"]}
        for name, keywords in chunks.items()
    }


def _on(module: nn.Module, *names: str) -> Callable[..., Tensor]:
    return lambda x, **keywords: module(*(x[name] for name in names), **keywords)


def _openfold(case: Case) -> Iterator[Peer]:
    def model(name: str) -> Any:
        return import_module(f"openfold.model.{name}")

    def attend(x: Tensors, chunk_size: int | None = None) -> Tensor:
        query = x["query" if "query" in x else "pair"]
        return templates(x["template"], query, x["template_mask"][..., 0, 0], chunk_size)

    def template_to_trunk(x: Tensors, **keywords: Any) -> Tensor:
        update = attend(x, 4096 if keywords and not case.backward else None)
        pair = x["pair"].add_(update) if "inplace_safe" in keywords else x["pair"] + update
        for block in blocks:
            pair = block(pair, x["pair_mask"], **keywords)
        return pair

    s = case.sizes
    chunks = _chunks(case, case.lengths.get("N", 0))
    if case.name in ("template_attention", "template_to_trunk"):
        templates = model("template").TemplatePointwiseAttention(s.Ct, s.C, s.Dt, s.Ht, INF)
    match case.name:
        case "template_attention":
            yield Peer("OpenFold", templates, attend, _chunks(case, s.N**2, (1024, 4096, 16384)))
        case "triangle_multiplication":
            module = model("triangular_multiplicative_update").TriangleMultiplicationOutgoing(
                s.C, s.C
            )
            variants = _in_place(case, _chunks(case, s.N, (16, 64, 256)), "_inplace_chunk_size")
            yield Peer("OpenFold", module, _on(module, "pair", "pair_mask"), variants)
        case "triangle_attention":
            module = model("triangular_attention").TriangleAttention(s.C, s.D, s.H)
            variants = _in_place(case, _chunks(case, s.N, (1, 4, 16))) or chunks
            yield Peer("OpenFold", module, _on(module, "pair", "pair_mask"), variants)
        case "transition":
            module = model("pair_transition").PairTransition(s.C, 4)
            yield Peer("OpenFold", module, _on(module, "pair", "pair_mask"), chunks)
        case "outer_product_mean":
            module = model("outer_product_mean").OuterProductMean(s.Cm, s.C, s.F)
            variants = _in_place(case, chunks) or chunks
            yield Peer("OpenFold", module, _on(module, "msa", "msa_mask"), variants)
        case "template_to_trunk":
            block = partial(model("evoformer").PairStack, s.C, s.C, s.D, s.H, 4, 0, False, INF, 0)
            blocks = [block() for _ in range(s.depth)]
            # Named as in the whole model.
            layers = nn.ModuleList(nn.ModuleDict({"pair_stack": block}) for block in blocks)
            evoformer = nn.ModuleDict({"blocks": layers})
            module = nn.ModuleDict({"template_pointwise_att": templates, "evoformer": evoformer})
            yield Peer("OpenFold", module, template_to_trunk, chunks | _in_place(case, chunks))


class _GivenDropout(nn.Module):
    """Stands in for RFdiffusion's dropout, so that both sides drop the same sequences."""

    keep: Tensor

    def forward(self, weights: Tensor) -> Tensor:
        return weights * self.keep

    def take(self, tensors: Tensors) -> Tensors:
        self.keep = tensors["sequence_keep"][..., None].float()
        return tensors


def _rfdiffusion(case: Case) -> Iterator[Peer]:
    def attend(x: Tensors) -> Tensor:
        template = x["template"].movedim(1, 3).flatten(0, 2)
        return module(x["query"].reshape(-1, 1, s.C), template, template).view_as(x["query"])

    def classes() -> Any:
        source: Any = import_module("rfdiffusion.Attention_module")
        contract = import_module("opt_einsum").contract  # It would break the compiled graph.
        source.einsum = lambda *x: (torch.einsum if torch.compiler.is_compiling() else contract)(*x)
        return source

    s = case.sizes
    match case.name:
        case "template_attention":
            module = classes().Attention(s.C, s.Ct, s.Ht, s.Dt, s.C)
            yield Peer("RFdiffusion", module, attend, takes_masks=False)
        case "msa_attention":
            module = classes().MSARowAttentionWithBias(s.Cm, s.C, s.H, s.D)
            module.seq_weight.dropout = dropout = _GivenDropout()
            forward = _on(module, "features", "bias_features")
            yield Peer("RFdiffusion", module, forward, prepare=dropout.take)


def _residues_first(x: Tensors) -> Tensors:
    return float_masks({name: x[name].transpose(1, 2).contiguous() for name in ("msa", "msa_mask")})


def _transformers(case: Case) -> Iterator[Peer]:
    def esmfold2(module: nn.Module, *names: str, **ours: Any) -> Peer:
        chunked: list[Any] = [part for part in module.modules() if hasattr(part, "chunk_size")]

        def forward(x: Tensors, chunk_size: int | None = None) -> Tensor:
            for part in chunked:
                part.chunk_size = chunk_size
            return module(*(x[name] for name in names))

        return Peer("ESMFold2", module, forward, _chunks(case, s.N, (16, 64)), ours)

    def config(**keys: Any) -> Any:
        return classes().EsmFold2Config(pairwise_hidden_size=s.C, **keys)

    s = case.sizes
    classes = partial(import_module, ESMFOLD2)
    # ESMFold's chunked and in-place paths are OpenFold's, so one of the two tries them.
    alone = "openfold" not in sys.modules
    match case.name:
        case "triangle_multiplication":
            widths = SimpleNamespace(pairwise_state_dim=s.C)
            module = import_module(ESMFOLD).EsmFoldTriangleMultiplicativeUpdate(widths)
            variants = _in_place(case, _chunks(case, s.N), "_inplace_chunk_size") if alone else {}
            yield Peer("ESMFold", module, _on(module, "pair", "pair_mask"), variants)
            module = classes().EsmFold2TriangleMultiplicativeUpdate(config())
            yield esmfold2(module, "pair", "pair_mask", bias=False)
        case "triangle_attention":
            module = import_module(ESMFOLD).EsmFoldTriangleAttention(s.C, s.D, s.H)
            variants = _chunks(case, s.N, (1, 4, 16)) if alone else {}
            yield Peer("ESMFold", module, _on(module, "pair", "pair_mask"), variants)
        case "outer_product_mean":
            encoder = {"hidden_size": s.Cm, "outer_hidden_size": s.F}
            module = classes().EsmFold2OuterProductMean(config(msa_encoder=encoder))
            peer = esmfold2(module, "msa", "msa_mask", bias=False, average="esmfold2")
            yield replace(peer, prepare=_residues_first)
        case "esmfold2_pair_stack":
            stack = config(pair_transition_intermediate_size=4 * s.C)
            yield esmfold2(classes().EsmFold2PairUpdateStack(stack, s.depth), "pair", "pair_mask")
        case "atom_decoder" | "esmfold2_atom_decoder":
            yield _atom_decoder(case, classes())


def _atom_decoder(case: Case, classes: Any) -> Peer:
    """At upstream's default widths, which are the published ones."""

    def prepare(x: Tensors) -> Tensors:
        encoder = SimpleNamespace(config=config)
        mask = classes.EsmFold2AtomEncoder.build_attention_mask(encoder, x["valid"], x["atom"])
        return {**x, "window": mask}

    def forward(x: Tensors) -> Tensor:
        rope = x["rope_cos"], x["rope_sin"]
        return module(x["token"], x["atom"], x["condition"], x["window"], rope, x["atom_to_token"])

    config = classes.EsmFold2Config(sliding_window=2 * RADIUS, attn_implementation="sdpa")
    config.structure_head.diffusion_module.atom_encoder.num_hidden_layers = case.sizes.depth
    module = classes.EsmFold2AtomDecoder(config)
    peer = Peer("ESMFold2", module, forward, prepare=prepare)
    if "op" in case.config:
        module.norm.eps = peer.options["eps"] = 1e-6  # Our op has one eps for all its norms.
        peer.loads_as = {"pipeline": "esmfold2_atom_decoder"}
    return peer


BUILDERS = {"openfold": _openfold, "rfdiffusion": _rfdiffusion, "transformers": _transformers}
