"""No mean, deviation or distance depends on the amount of padding."""

import json
import runpy
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from biotorch_assembly import register_op, signature
from biotorch_assembly.experiments.manifest import STATISTICS
from biotorch_assembly.ops.declare.declaration import REGISTERED
from tests.experiments.conftest import column, summary
from tests.helpers import EXAMPLES, outer, random_model

# By input, its axes after the batch that padding lengthens.
PADDED_AXES = {
    **dict.fromkeys(["pair", "query", "msa", "features", "bias_features", "pair_mask"], (1, 2)),
    **dict.fromkeys(["template_aatype", "template_all_atom_positions", "msa_mask"], (1, 2)),
    "template_all_atom_mask": (1, 2),
    **dict.fromkeys(["template", "template_pair_feat"], (1, 2, 3)),
}
MASKS = {
    "pair_mask": lambda x: (x["pair"] if "pair" in x else x["query"]).shape[:3],
    "template_mask": lambda x: x.get("template", x.get("template_pair_feat")).shape[:2],
    "msa_mask": lambda x: x.get("msa", x.get("features")).shape[:3],
    "valid": lambda x: x["atom"].shape[:2],
    "template_all_atom_mask": lambda x: x["template_all_atom_positions"].shape[:4],
}


def padded(name, tensor, amount):
    for dim in PADDED_AXES.get(name, (1,)):
        filler = tensor.narrow(dim, 0, 1).repeat_interleave(amount, dim)
        tensor = torch.cat([tensor, filler & False if tensor.dtype == torch.bool else filler], dim)
    return tensor


def statistics(config, masks, words, cli, amount):
    tensors = random_model(config).load_inputs()
    tensors |= {name: torch.ones(MASKS[name](tensors), dtype=torch.bool) for name in masks}
    save_file({name: padded(name, x, amount) for name, x in tensors.items()}, f"x{amount}")
    choice = {"op": config} if str(config) in REGISTERED else {"pipeline": config}
    Path("c.json").write_text(json.dumps(config if isinstance(config, dict) else choice))
    words = [word.format(amount + 8) for word in words]
    arguments = ["config=c.json", f"inputs=x{amount}", "weights=random", "dtype=float64", *words]
    assert cli("-m", *arguments, "seed=0,1", f"out=s{amount}").error == ""
    endings = (*STATISTICS, "distance", "entropy")
    return {k: float(v) for k, v in summary(f"s{amount}")[-1].items() if k.endswith(endings)}


@pytest.mark.parametrize(
    ("config", "masks", "words"),
    [
        ("template_to_trunk", ["pair_mask", "template_mask"], []),
        ("template_pair_attention", ["pair_mask", "template_mask"], ["mode=mean"]),
        ("triangle_attention", ["pair_mask"], ["outputs=[update,attention]"]),
        ("pair_trunk", ["pair_mask"], ["masks.pair_mask={{source:band,max:4}}"]),
        ("msa_to_pair", ["msa_mask"], ["outputs=[msa,pair,0.msa_attention.attention]"]),
        ("sequence_weighted_msa_attention", ["msa_mask"], ["outputs=[update,sequence_weights]"]),
        ("atom_encoder_decoder", ["valid"], ["steps.pooling.num_tokens={}"]),
        ("template_pair_features", ["template_all_atom_mask"], ["unit_vectors=false,true"]),
        (
            "openfold_template_embedder",
            ["pair_mask", "template_mask"],
            ["outputs=[update,weights,fold.folded,folded,template]"],
        ),
    ],
)
def test_a_summary_is_that_of_the_unpadded_inputs(config, masks, words, cli):
    unpadded, with_padding = (statistics(config, masks, words, cli, amount) for amount in (0, 5))
    assert any(value > 0 for key, value in unpadded.items() if key.endswith(".distance"))
    assert with_padding == pytest.approx(unpadded, abs=1e-9)


def test_padding_is_followed_through_an_own_op(cli):
    runpy.run_path(str(EXAMPLES / "custom_op.py"), run_name="custom_op")
    steps = {
        "trunk": {"pipeline": "pair_trunk"},
        "head": {"op": "distogram_head", "bins": 3},
        "glue": {"op": "layer_norm", "read": {"input": "distogram"}},
    }
    config = {"steps": steps, "outputs": ["distogram", "output"]}
    try:
        found = [statistics(config, ["pair_mask"], [], cli, n) for n in (0, 5)]
    finally:
        del REGISTERED["distogram_head"]
    assert found[1] == pytest.approx(found[0], abs=1e-9)


@pytest.mark.parametrize(
    ("mask", "result", "arrange"),
    [
        ("B N N", "B N*N C", lambda x: x.flatten(1, 2)),
        ("B N N", "B*N*N C", lambda x: x.flatten(0, 2)),
        ("B N N", "N B N C", lambda x: x.transpose(0, 1)),
        ("N N", "N N", lambda x: x[0, :, :, 0]),
    ],
)
def test_an_own_ops_result_may_have_its_axes_in_any_arrangement(run, mask, result, arrange):
    @register_op(
        signature(activations={"pair": "B N N C"}, masks={"pair_mask": mask}, outputs={"y": result})
    )
    def arranged(activations, masks):
        return arrange(activations["pair"])

    pair, real = torch.randn(2, 6, 6, 3), outer(torch.arange(6) < torch.tensor([[4], [2]]))
    save_file({"pair": pair, "pair_mask": real if "B" in mask else real[0]}, "x")
    try:
        recorded = run("op=arranged", "inputs=x").manifest["outputs"]["y"]
    finally:
        del REGISTERED["arranged"]
    kept = arrange(pair)[arrange(real[..., None].expand_as(pair))]
    assert (recorded["real_elements"], recorded["mean"]) == (
        len(kept),
        pytest.approx(kept.mean().item(), abs=1e-6),
    )


def test_what_a_reference_file_holds_at_padding_does_not_count(cli, run):
    real = outer(torch.arange(6)[None] < 4)
    save_file({"pair": torch.randn(1, 6, 6, 4), "pair_mask": real}, "x")
    words = ["op=transition", "inputs=x", "weights=random"]
    update = run(*words, "out=a").outputs["update"]
    save_file({"update": (update + 0.5).where(real[..., None], 100)}, "upstream")
    cli("-m", *words, "reference=upstream", "out=s")
    distances = [float(column("s", f"update.{key}")[0]) for key in ("distance", "max_distance")]
    assert distances == pytest.approx([0.5, 0.5])
    for side in ("a", "a/outputs.safetensors"):
        assert "(RMS 0.5)" in cli("diff", side, "upstream").printed
    Path("a/real_positions.safetensors").unlink()
    assert "counts padding" in cli("diff", "a", "upstream").printed
    assert cli("replay", "a").code == 0


def test_a_distance_counts_what_an_ablation_removes(cli):
    words = ["op=template_pair_attention", "mode=mean", "inputs=random", "weights=random"]
    cli("-m", *words, "masks.template_mask={source:first,count:4},{source:first,count:0}", "out=s")
    assert [float(cell) for cell in column("s", "weights.distance")] == pytest.approx([0, 0.25])
    assert not load_file("s/1/real_positions.safetensors")["weights"].any()
