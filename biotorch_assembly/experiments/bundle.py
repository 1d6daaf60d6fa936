"""The tensors that a run read, stored in its folder with a config that runs on them."""

import json
from contextlib import suppress
from pathlib import Path

import torch

from biotorch_assembly.assembly.config.paths import with_paths
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.config.schema import RANDOM
from biotorch_assembly.assembly.plan import Plan, input_headers, plan_run
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.experiments.digests import file_digest
from biotorch_assembly.experiments.documents import Document, without_keys
from biotorch_assembly.experiments.manifest import recorded_config
from biotorch_assembly.experiments.names import NAMES_KEY, Names
from biotorch_assembly.experiments.recording import planned_step
from biotorch_assembly.files.tensors import read_tensors, write_tensors
from biotorch_assembly.ops.declare.signature import Tensors

CONFIG = "config.json"
INPUTS = "inputs.safetensors"
WEIGHTS = "weights.safetensors"


def write_bundle(
    folder: Path, plan: Plan, inputs: Tensors, parameters: Tensors, names: Names
) -> Document:
    """Returns the digest of each file, for the manifest."""
    folder.mkdir()
    if plan.adds_batch_axis:  # As in their files, to go with any others from there.
        inputs = {name: tensor[0] for name, tensor in inputs.items()}
    config = without_keys(recorded_config(plan), ("inputs", "weights", "prefix"))
    config["inputs"] = [INPUTS]
    if parameters:
        config["weights"] = [WEIGHTS]
        write_tensors(parameters, folder / WEIGHTS, synthetic=plan.untrained)
    _write_inputs(folder, plan, inputs, names)
    if not _plans_alike(plan, config, folder):
        # The plan also rests on a skipped step's inputs, or on the sizes of random ones.
        if headers := input_headers(plan.config):
            rest = {
                name: (h, None) for name, h in headers.items() if h.dtype and name not in inputs
            }
            read = read_tensors(rest.values(), torch.device("cpu"))
            _write_inputs(folder, plan, {**inputs, **dict(zip(rest, read, strict=True))}, names)
        else:
            config["inputs"] = [RANDOM]
            (folder / INPUTS).unlink()
    (folder / CONFIG).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
    return {file.name: {"sha256": file_digest(file)} for file in sorted(folder.iterdir())}


def _write_inputs(folder: Path, plan: Plan, inputs: Tensors, names: Names) -> None:
    metadata = {NAMES_KEY: json.dumps(names)} if names else None
    write_tensors(inputs, folder / INPUTS, synthetic=plan.synthetic_inputs, metadata=metadata)


def _plans_alike(plan: Plan, config: Document, folder: Path) -> bool:
    with suppress(AssemblyError):
        other = plan_run(load_config(with_paths(config, lambda name: str(folder / name))))
        ours, theirs = ([planned_step(n, each) for n in each.steps] for each in (plan, other))
        return ours == theirs
    return False
