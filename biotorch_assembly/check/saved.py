"""A failing case as a safetensors file."""

from pathlib import Path

import torch
from torch import Tensor

from biotorch_assembly.check.comparison import named
from biotorch_assembly.check.evaluation import cotangent
from biotorch_assembly.check.strides import laid_out
from biotorch_assembly.check.trials import Trial
from biotorch_assembly.errors import AssemblyError
from biotorch_assembly.files.tensors import read_headers, read_tensors, write_tensors
from biotorch_assembly.ops.declare.signature import Options

Groups = dict[str, dict[str, Tensor]]


def save_case(trial: Trial, file: Path) -> None:
    case, expected = trial.case, trial.expected
    groups = case.arguments() | {
        "expected": named(expected, case),
        "cotangents": {
            n: cotangent(n, expected.results[n]).to(case.dtype) for n, _ in expected.gradients
        },
        "strides": {name: torch.tensor(strides) for name, strides in case.strides.items()},
    }
    tensors = {f"{group}.{name}": x for group, held in groups.items() for name, x in held.items()}
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_tensors(tensors, file, synthetic=True)
    except OSError as error:
        raise AssemblyError(f"Cannot write {file}: {error.strerror}. Choose another out.") from None


def load_case(file: str | Path) -> Groups:
    """A case that `check` saved, with its strides.

    It holds the op's dictionaries under their names, its float64 results and gradients under
    `expected`, and under `cotangents` the weights on each result that those gradients are for.
    """
    headers = read_headers([Path(file)])
    tensors = read_tensors([(header, None) for header in headers.values()], torch.device("cpu"))
    groups: Groups = {}
    for key, x in zip(headers, tensors, strict=True):
        group, _, name = key.partition(".")
        groups.setdefault(group, {})[name] = x
    if "expected" not in groups:
        raise AssemblyError(f"{file} is not a case that check saved: it has no expected results.")
    strides = {name: x.tolist() for name, x in groups.pop("strides", {}).items()}
    for group in groups.keys() - {"expected", "cotangents"}:
        groups[group] = {name: laid_out(x, strides.get(name)) for name, x in groups[group].items()}
    return groups


def loading_lines(trial: Trial, file: Path, function_name: str) -> list[str]:
    case = trial.case
    arguments = [f'case["{argument}"]' for argument in case.op.arguments]
    arguments += spelt(case.options)
    imports = []
    if "round" in case.op.takes:
        arguments.append(f"round={case.round}")
    if "generator" in case.op.takes:
        seed = case.keywords()["generator"].initial_seed()
        imports.append("import torch")
        arguments.append(f"generator=torch.Generator().manual_seed({seed})")
    return [
        *imports,
        "from biotorch_assembly.check import load_case",
        f"case = load_case({str(file)!r})",
        f"result = {function_name}({', '.join(arguments)})",
        'expected = case["expected"]',
    ]


def spelt(options: Options) -> list[str]:
    return [f"{name}={getattr(value, 'value', value)!r}" for name, value in options.items()]
