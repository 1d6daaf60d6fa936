"""Runs that succeed, as a user types them."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from biotorch_assembly import ops, template_pair_attention
from biotorch_assembly.files.shipped import op_configs, pipeline_configs
from biotorch_assembly.ops.declare.declaration import REGISTERED
from tests.helpers import MODEL, ROOT, assert_identical, assert_mentions, random_model

TEMPLATE = "op=template_pair_attention"
INPUTS = ROOT / "weights/examples/template_pair_attention.inputs.safetensors"
WEIGHTS = ROOT / "weights/examples/template_pair_attention.weights.safetensors"


def test_every_op_has_a_shipped_config():
    assert list(op_configs()) == ops.__all__


@pytest.mark.parametrize("random", [[], ["inputs=random", "weights=random"]])
@pytest.mark.parametrize(
    "choice", [f"op={n}" for n in op_configs()] + [f"pipeline={n}" for n in pipeline_configs()]
)
def test_every_shipped_config_runs_and_is_labelled(run, choice, random):
    outputs, manifest, printed = run(choice, *random)
    assert outputs.keys() == manifest["outputs"].keys()
    for name, tensor in outputs.items():
        assert tensor.any()
        assert_mentions(printed, name, str(list(tensor.shape)))
    assert manifest["synthetic_inputs"]
    ops = [REGISTERED[step["op"]] for step in manifest["steps"]]
    assert manifest["untrained_parameters"] == any("parameters" in op.arguments for op in ops)
    assert "synthetic inputs" in printed


@pytest.mark.parametrize("name", op_configs())
def test_own_files_of_other_sizes_give_the_functions_results(run, name):
    op = REGISTERED[name]
    sizes = dict(zip(op.sizes, [2, 7, 3, 5, 9, 11, 6, 13, 4, 15], strict=False))
    sizes |= {"head_dim": 34 if name == "atom_rotary" else 6} if "head_dim" in sizes else {}
    model = random_model(name, **sizes)
    inputs, parameters = model.load_inputs(), model.state_dict()
    save_file(inputs, "x.safetensors")
    save_file(parameters, "w.safetensors")
    words = ["inputs=x.safetensors", "weights=w.safetensors"]
    outputs, manifest, printed = run(f"op={name}", *words)

    options = vars(op.options_model())
    signature = op.signature(options)
    axes = {axis: sizes[size] for size, axis in op.sizes.items()} | {"37": 37}
    masks = {
        mask: torch.ones([axes[a] for a in spec.axes.split()] if spec.axes != "..." else (1, 8)) > 0
        for mask, spec in signature.held_by("masks").items()
    }
    assert_identical(outputs, dict(op.run(inputs | parameters | masks, options, ())))
    assert_mentions(
        printed,
        *(
            f"{mask} is not in the inputs, so it is all True"
            for mask in masks.keys() - inputs.keys()
        ),
    )
    assert not manifest["synthetic_inputs"]
    assert not manifest["untrained_parameters"]


@pytest.mark.parametrize("mode", ["attention", "mean"])
def test_the_manifest_records_what_ran(run, mode):
    outputs, manifest, _ = run(TEMPLATE, f"mode={mode}", "heads=4", "threads=1", "seed=7")
    assert {name: output["sha256"] for name, output in manifest["outputs"].items()} == {
        name: hashlib.sha256(tensor.numpy().tobytes()).hexdigest()
        for name, tensor in outputs.items()
    }
    assert manifest["peak_memory_bytes"] > outputs["update"].nbytes
    assert os.environ["PATH"] not in json.dumps(manifest)
    inputs = load_file(INPUTS)
    update, weights = template_pair_attention(inputs, load_file(WEIGHTS), inputs, mode)
    torch.testing.assert_close(outputs, {"update": update, "weights": weights})
    config = manifest["config"]
    assert [config[key] for key in ("mode", "threads", "seed", "dtype")] == [mode, 1, 7, "float32"]
    assert manifest["files"] == {
        str(file): {"sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
        for file in (INPUTS, WEIGHTS)
    }
    real = update[inputs["pair_mask"]]
    statistics = [real.mean(), real.std(correction=0), real.min(), real.max()]
    recorded = [manifest["outputs"]["update"][key] for key in ("mean", "std", "min", "max")]
    assert recorded == pytest.approx([value.item() for value in statistics], abs=1e-6)


def test_the_manifests_config_repeats_the_run_byte_for_byte(run):
    config = run(f"config={MODEL}", "steps.trunk.repeat=1", "out=a").manifest["config"]
    Path("again.json").write_text(json.dumps(config))
    run("config=again.json", "out=b")
    assert Path("a/outputs.safetensors").read_bytes() == Path("b/outputs.safetensors").read_bytes()


def test_the_command_line_wins_over_a_file(run):
    Path("one.yaml").write_text("op: template_pair_attention\nmode: mean\ndtype: float64\n")
    weights = run("config=one.yaml", TEMPLATE).outputs["weights"]
    assert (weights.ndim, weights.dtype) == (4, torch.float64)
    weights = run("config=one.yaml", "mode=attention", "dtype=float32").outputs["weights"]
    assert (weights.ndim, weights.dtype) == (5, torch.float32)


@pytest.mark.parametrize(
    ("stored", "computed"), [(torch.float64, torch.float64), (torch.bfloat16, torch.float32)]
)
def test_files_lose_no_precision_by_default(run, stored, computed):
    inputs = load_file(INPUTS)
    inputs["template"] = (inputs["template"].double() / 3).to(stored)
    save_file(inputs, "x.safetensors")
    update = run(TEMPLATE, "mode=mean", "inputs=x.safetensors", f"weights={WEIGHTS}").outputs[
        "update"
    ]
    parameters = {name: tensor.to(computed) for name, tensor in load_file(WEIGHTS).items()}
    template = {"template": inputs["template"].to(computed)}
    assert_identical(update, template_pair_attention(template, parameters, inputs, "mean")[0])


@pytest.mark.parametrize("name", ["a b", "a,b", "a=b", "[a]", "(é)", "1", "it's", "${seed}", "~x"])
def test_a_path_that_exists_as_typed_is_a_path(run, name):
    shutil.copy(WEIGHTS, name)
    assert str(Path(name).absolute()) in run(TEMPLATE, f"weights={name}").manifest["files"]


def test_a_list_of_files_is_merged(run):
    inputs = load_file(INPUTS)
    save_file({"query": inputs.pop("query")}, "my query")
    save_file(inputs, "rest")
    merged = run(TEMPLATE, "inputs=[my query, rest]", f"weights=[{WEIGHTS}]")
    assert_identical(merged.outputs, run(TEMPLATE).outputs)


def test_the_msa_op_gives_its_extras_on_request(run):
    op = "op=sequence_weighted_msa_attention"
    outputs = run(op, "outputs=[update,sequence_weights,attention]").outputs
    assert_identical(run(op).outputs, {"update": outputs["update"]})
    torch.testing.assert_close(outputs["sequence_weights"].sum(1), torch.ones(1, 12, 4))
    torch.testing.assert_close(outputs["attention"].sum(2), torch.ones(1, 12, 4))


def test_steps_are_set_swapped_and_removed(run):
    manifest = run(
        "pipeline=template_to_trunk",
        "~steps.templates",
        "steps.trunk.repeat=1",
        "steps.trunk.steps.tri_mul_in.op=transition",
        "+steps.trunk.steps.tri_att_end=null",
        'masks.pair_mask={"source": "band", "max": 2}',
    ).manifest
    names = ["triangle_multiplication", "transition", "triangle_attention", "transition"]
    assert [step["op"] for step in manifest["steps"]] == names
    assert manifest["steps"][0]["masks"] == {"pair_mask": "{source:band,max:2}"}


def test_one_tensor_can_be_written_under_two_names(run):
    outputs = run("pipeline=pair_trunk", "outputs=[0.pair,pair]").outputs
    assert_identical(outputs["pair"], outputs["0.pair"])


def test_a_sweep_writes_a_folder_per_job_and_outlives_a_failure(cli):
    code, _, error = cli(TEMPLATE, "inputs=random", "-m", "weights=random", "heads=2,0,8", "out=s")
    assert code == 1
    assert_mentions(error, "heads: Input should be greater", "Failed jobs: 1.")
    assert sorted(map(str, Path().glob("s/*/*"))) == [
        f"s/{job}/{file}"
        for job in "02"
        for file in ("manifest.json", "outputs.safetensors", "views.safetensors")
    ]
    heads = [load_file(f"s/{job}/outputs.safetensors")["weights"].shape[3] for job in "02"]
    assert heads == [2, 8]


def test_a_sweep_reaches_into_a_mask_source(cli):
    count = "steps.templates.masks.template_mask.count=0,1,2,4"
    assert cli("-m", f"config={MODEL}", count, "~steps.trunk", "out=s").code == 0
    weights = [load_file(f"s/{job}/outputs.safetensors")["templates.weights"] for job in range(4)]
    assert [int(each.flatten(0, 3).any(0).sum()) for each in weights] == [0, 1, 2, 4]


@pytest.mark.parametrize(
    ("override", "note"),
    [
        ("steps.trunk.op=transition", "no output depends on them: trunk."),
        ("masks.msa_mask=mine", "masks.msa_mask has no effect"),
        ("steps.templates.read.query=piar", "Random inputs: template, piar, pair."),
        ("seed=1", "steps.trunk.repeat is 2"),
        ("~steps.templates", "No step makes templates.weights"),
    ],
)
def test_what_could_pass_for_a_null_result_is_noted(run, override, note):
    assert note in run("pipeline=template_to_trunk", override).printed


def test_removing_a_step_removes_the_outputs_that_it_made(run):
    assert run("pipeline=atom_encoder_decoder", "~steps.readout").outputs.keys() == {"token"}


def test_a_glob_sweeps_over_ops(cli):
    assert cli("-m", "op=glob(triangle_*)", "out=s").code == 0
    manifests = [json.loads(file.read_text()) for file in sorted(Path("s").glob("*/manifest.json"))]
    assert [m["config"]["op"] for m in manifests] == [
        "triangle_attention",
        "triangle_multiplication",
    ]
