"""Finding the block that a step means, and stopping where upstream's result cannot be had."""

import contextlib
import re
import shlex
from itertools import product

import numpy
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from biotorch_assembly import AssemblyError, assemble
from biotorch_assembly.files.checkpoints.tables import tables
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import pipeline_configs
from tests.checkpoints.cases import CASES, Case
from tests.checkpoints.published_files import openfold
from tests.helpers import assert_identical, assert_mentions, refusal, under

EMBEDDER, BOLTZ = Case("openfold_template_embedder"), Case("boltz_pairformer_noseq")
DECODER, MEAN = Case("esmfold2_atom_decoder"), Case("alphafold3_template_mean")
INCOMING = Case("openfold_triangle_multiplication_incoming")
MSA = Case("rfdiffusion_msa_row_attention")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@pytest.fixture
def saved(tmp_path):
    def saved(tensors):
        save_file({n: t.contiguous().clone() for n, t in tensors.items()}, tmp_path / "w")
        return tmp_path / "w"

    return saved


def evoformer(depth=3, stack="evoformer"):
    """Whole pair blocks, from the fixtures of their ops. Each block has other numbers."""
    parts = [c for c in CASES if c.facts["key_prefix"].startswith("evoformer.blocks.0.")]
    return {
        name.replace("evoformer.blocks.0", f"{stack}.blocks.{number}"): tensor * (1 + number / 8)
        for number in range(depth)
        for case in parts
        for name, tensor in case.weights.items()
    }


@each_case
def test_every_missing_tensor_is_an_error(case, saved):
    weights = case.weights
    names = [n for n in weights if not re.search(r"atom_encoder\.atom_(linear|norm)", n)]
    for name in names[:: max(len(names) // 6, 1)] if len(names) > 1 else ():
        message = refusal(
            case.model, weights=saved({n: t for n, t in weights.items() if n != name})
        )
        assert re.split("[./]", name)[-1] in message


@each_case
def test_a_tensor_left_over_is_an_error(case, saved):
    inner = max(case.weights, key=len).rpartition(".")[0]
    for stray in {case.facts["key_prefix"] + "lora_a"} | ({f"{inner}.lora_a"} if inner else set()):
        message = refusal(case.model, weights=saved(case.weights | {stray: torch.ones(2)}))
        assert_mentions(message, stray, "no place")


@each_case
def test_a_modules_own_state_dict(case, saved):
    stated = {
        "openfold_triangle_attention_ending": {"node": "ending"},
        "openfold_triangle_attention_starting": {"node": "starting"},
        "openfold_triangle_multiplication_incoming": {"direction": "incoming"},
        "openfold_triangle_multiplication_outgoing": {"direction": "outgoing"},
    }.get(case.name, {})
    file = saved(under(case.facts["key_prefix"], case.weights))
    case.assert_runs_from(file, **stated)
    for name, value in stated.items():
        assert_mentions(refusal(case.model, weights=file), f"{name}={value}")


def test_several_blocks_are_listed_and_prefix_picks_one(saved):
    weights = {
        name.replace("main_block.0", f"{stack}_block.{n}"): tensor + (n != 7)
        for stack, depth in (("main", 12), ("extra", 2))
        for n in range(depth)
        for name, tensor in MSA.weights.items()
    }
    file = saved(weights)
    assert_mentions(refusal(MSA.model, weights=file), "main_block.{0..11}", "extra_block.{0..1}")
    for prefix in ("simulator.main_block.7.msa2msa.row_attn", "simulator.main_block.7"):
        MSA.assert_runs_from(file, prefix=prefix)
    assert_mentions(refusal(MSA.model, weights=file, prefix="simulator.main_block.70"), "{0..11}")


def test_an_option_that_the_user_set_picks_a_block_and_wins(saved):
    file = saved(evoformer(1))
    INCOMING.assert_runs_from(file, direction="incoming")
    model = INCOMING.model(direction="outgoing")
    assert_mentions(" ".join(model.notes(INCOMING.inputs)), "direction=outgoing is set")
    with pytest.raises(AssertionError):
        INCOMING.assert_matches(INCOMING.results(model))


def test_the_pair_stack_is_its_ops_in_order(saved):
    file = saved(
        evoformer() | evoformer(2, "extra_msa_stack") | {"evoformer.linear.bias": torch.ones(1)}
    )
    assert_mentions(
        refusal(assemble, "openfold_pair_stack", weights=file), "evoformer", "extra_msa"
    )
    order = {
        "tri_mul_out": "triangle_multiplication",
        "tri_mul_in": "triangle_multiplication",
        "tri_att_start": "triangle_attention",
        "tri_att_end": "triangle_attention",
        "pair_transition": "transition",
    }
    inputs, after = INCOMING.inputs, []
    real = (
        inputs["pair_mask"].any(-1)[:, :, None, None]
        & inputs["pair_mask"].any(-1)[:, None, :, None]
    )
    pair = inputs["pair"] * real
    for number in range(3):
        for name, op in order.items():
            step = assemble(op, weights=file, prefix=f"evoformer.blocks.{number}.pair_stack.{name}")
            pair = pair + step(inputs | {"pair": pair})["update"]
        after.append(pair)
    for config, keys, expected in [
        ("openfold_pair_stack", {"prefix": "evoformer", "heads": 3}, after[2]),
        ("pair_trunk", {"prefix": "evoformer.blocks."}, after[2]),
        ("openfold_pair_stack", {"prefix": "evoformer", "repeat": 2}, after[1]),
        ("openfold_pair_stack", {"prefix": "evoformer.blocks.0"}, after[0]),
    ]:
        torch.testing.assert_close(assemble(config, weights=file, **keys)(inputs)["pair"], expected)


def test_a_missing_block_of_a_stack(saved):
    weights = {name: t for name, t in evoformer(4).items() if ".blocks.2." not in name}
    assert_mentions(refusal(assemble, "openfold_pair_stack", weights=saved(weights)), "blocks.2.")


def fused(weights):
    """As OpenFold's multimer version 3 keeps the projections of triangle multiplication."""
    weights = dict(weights)
    for name in [name for name in weights if "linear_a_" in name]:
        halves = [weights.pop(name), weights.pop(name.replace("linear_a_", "linear_b_"))]
        weights[name.replace("linear_a_", "linear_ab_")] = torch.cat(halves)
    return weights


def test_the_fused_multimer_form(saved):
    INCOMING.assert_runs_from(saved(fused(INCOMING.weights)))


def test_steps_of_ones_own_find_their_blocks(saved):
    file = saved(evoformer() | BOLTZ.weights)
    steps = {
        "first": {"op": "triangle_multiplication", "prefix": INCOMING.facts["key_prefix"]},
        "second": {"pipeline": "boltz2_pair_stack"},
    }
    model = assemble({"steps": steps, "weights": file, "outputs": ["first.update", "pair"]})
    INCOMING.assert_matches({"update": model(INCOMING.inputs)["first.update"]})
    BOLTZ.assert_matches({"pair": model(BOLTZ.inputs)["pair"]})


def test_a_step_of_a_published_pipeline_can_be_removed():
    model = BOLTZ.model(steps={"tri_att_end": None})
    assert not any("tri_att_end" in name for name in model.state_dict())


def test_prefix_takes_part_of_our_own_file(saved):
    whole = BOLTZ.model().state_dict()
    part = assemble(
        "transition", weights=saved(whole), prefix="1.transition", activation="swiglu", bias=False
    )
    assert_identical(dict(part.state_dict()), under("1.transition.", whole))


@pytest.mark.parametrize(
    ("config", "case", "keys", "pipeline"),
    [
        ("esmfold2_atom_attention_decoder", DECODER, {}, "esmfold2_atom_decoder"),
        ("esmfold2_atom_attention_decoder", Case(f"{DECODER.name}_1layer"), {}, DECODER.name),
        ("atom_attention_layer", DECODER, {}, "esmfold2_atom_decoder"),
        ("esmfold2_atom_encoder", DECODER, {}, "esmfold2_atom_decoder"),
        ("esmfold2_pair_stack", BOLTZ, {}, "boltz2_pair_stack"),
        ("openfold_pair_stack", BOLTZ, {}, "boltz2_pair_stack"),
        *[
            (name, EMBEDDER, {"prefix": "template_embedder.template_pair_stack"}, "template_stack")
            for name in ("openfold_pair_stack", "pair_trunk")
        ],
    ],
)
def test_what_would_differ_from_upstream_names_the_pipeline(config, case, keys, pipeline):
    message = refusal(assemble, config, weights=case.file("weights"), **keys)
    assert re.search(rf"pipeline=\w*{pipeline}", message), message


def test_alphafold3_under_a_mask():
    bare = assemble("template_pair_attention", weights=MEAN.file("weights"))
    mask = torch.ones(2, 4, dtype=torch.bool)
    for inputs in (MEAN.inputs, MEAN.inputs | {"template_mask": mask}):
        MEAN.assert_matches({"update": bare(inputs)["update"]})
    mask[1, 3] = False
    assert_mentions(refusal(bare, inputs), "pipeline=alphafold3_template_mean")
    MEAN.assert_matches(MEAN.model()(inputs))


@pytest.mark.parametrize(
    ("width", "prefix"), [(64, "template_pointwise_att.mha.linear_"), (128, "templ_emb.attn.to_")]
)
def test_heads_come_from_the_published_model_or_are_asked_for(width, prefix, saved):
    def file(channels):
        out = prefix + ("o" if "mha" in prefix else "out")
        shapes = {"q": (width, channels), "k": (width, 64), "v": (width, 64)}
        weights = {f"{prefix}{name}.weight": torch.ones(shape) for name, shape in shapes.items()}
        return saved(
            weights
            | {f"{out}.weight": torch.ones(channels, width), f"{out}.bias": torch.ones(channels)}
        )

    assert assemble("template_pair_attention", weights=file(128)).w_q.shape == (128, 4, width // 4)
    assert_mentions(refusal(assemble, "template_pair_attention", weights=file(96)), "heads=N")
    assert (
        assemble("template_pair_attention", weights=file(96), head_dim=8).w_q.shape[1] == width // 8
    )
    assert_mentions(
        refusal(assemble, "template_pair_attention", weights=file(96), heads=5), "multiple of 5"
    )


def test_a_declared_size_is_enforced():
    assert_mentions(refusal(BOLTZ.model, heads=2), "heads=2")


def test_a_transposed_matrix(saved):
    name = INCOMING.facts["key_prefix"] + "linear_z.weight"
    file = saved(INCOMING.weights | {name: INCOMING.weights[name].T})
    assert_mentions(refusal(INCOMING.model, weights=file), name)


def as_alphafold2(weights):
    """The template embedder under Haiku's names, with a leading axis of blocks."""
    root = "alphafold/alphafold_iteration/evoformer/template_embedding/"
    single = root + "single_template_embedding/"

    def linear(scope, w):
        return {f"{scope}//weights": w["weight"].T, f"{scope}//bias": w["bias"]}

    def norm(scope, w):
        return {f"{scope}//scale": w["weight"], f"{scope}//offset": w["bias"]}

    def attention(scope, w, heads):
        names = {"query_w": "q", "key_w": "k", "value_w": "v", "gating_w": "g"}
        arrays = {
            name: w[key].T.unflatten(1, (heads, -1))
            for name, letter in names.items()
            if (key := f"linear_{letter}.weight") in w
        }
        arrays["output_w"] = w["linear_o.weight"].T.unflatten(0, (heads, -1))
        arrays["output_b"] = w["linear_o.bias"]
        arrays |= {"gating_b": w["linear_g.bias"].view(heads, -1)} if "gating_w" in arrays else {}
        return {f"{scope}//{name}": array for name, array in arrays.items()}

    def block(w):
        arrays = norm("pair_transition/input_layer_norm", under("pair_transition.layer_norm.", w))
        for n in "12":
            arrays |= linear(
                f"pair_transition/transition{n}", under(f"pair_transition.linear_{n}.", w)
            )
        for ours, node in (("start", "starting"), ("end", "ending")):
            scope, own = f"triangle_attention_{node}_node", under(f"tri_att_{ours}.", w)
            arrays |= norm(f"{scope}/query_norm", under("layer_norm.", own))
            arrays |= attention(f"{scope}/attention", under("mha.", own), 3)
            arrays[f"{scope}//feat_2d_weights"] = own["linear.weight"].T
        for ours, way, sides in (("out", "outgoing", "ab"), ("in", "incoming", "ba")):
            scope, own = f"triangle_multiplication_{way}", under(f"tri_mul_{ours}.", w)
            arrays |= norm(f"{scope}/layer_norm_input", under("layer_norm_in.", own))
            arrays |= norm(f"{scope}/center_layer_norm", under("layer_norm_out.", own))
            arrays |= linear(f"{scope}/output_projection", under("linear_z.", own))
            arrays |= linear(f"{scope}/gating_linear", under("linear_g.", own))
            for side, letter in zip(("left", "right"), sides, strict=True):
                arrays |= linear(f"{scope}/{side}_projection", under(f"linear_{letter}_p.", own))
                arrays |= linear(f"{scope}/{side}_gate", under(f"linear_{letter}_g.", own))
        return arrays

    w = under("template_embedder.", weights)
    blocks = [block(under(f"template_pair_stack.blocks.{n}.", w)) for n in range(2)]
    stack = single + "template_pair_stack/__layer_stack_no_state/"
    return {
        **{stack + name: torch.stack([each[name] for each in blocks]) for name in blocks[0]},
        **linear(single + "embedding2d", under("template_pair_embedder.linear.", w)),
        **norm(single + "output_layer_norm", under("template_pair_stack.layer_norm.", w)),
        **attention(root + "attention", under("template_pointwise_att.mha.", w), 4),
    }


def test_the_embedder_from_alphafold2(tmp_path):
    numpy.savez(tmp_path / "params.npz", **as_alphafold2(EMBEDDER.weights))
    EMBEDDER.assert_runs_from(tmp_path / "params.npz", heads=None)


def test_the_embedder_ignores_nan_in_masked_templates_and_padding():
    inputs, model = EMBEDDER.inputs, EMBEDDER.model()
    real = inputs["pair_mask"].any(-1)
    live = inputs["template_mask"][:, :, None, None] & (real[:, :, None] & real[:, None])[:, None]
    assert not live.all()
    inputs["template_pair_feat"][~live] = torch.nan
    update = model(inputs)["update"]
    EMBEDDER.assert_matches({"update": update})
    update.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@each_case
def test_each_command_of_inspect_runs(case, cli):
    code, printed, _ = cli("inspect", str(case.file("weights")))
    commands = re.findall(r"python run\.py (.+)", printed)
    assert code == 0
    assert_mentions(printed, case.config.get("op") or case.config["pipeline"])
    for command in commands[:2]:
        words = shlex.split(command.replace("heads=N", f"heads={case.config.get('heads')}"))
        words += ["uid_pairs=2"] * bool(re.search("pipeline=esmfold2_atom", command))
        outcome = cli(*words)
        assert (outcome.code, outcome.error) == (0, "")


def test_inspect_gives_sizes_and_damage(cli, saved):
    weights = evoformer()
    assert_mentions(cli("inspect", str(saved(weights))).printed, "depth=3", "heads=3", "{0..2}")
    del weights["evoformer.blocks.1.pair_stack.tri_mul_in.linear_z.bias"]
    assert_mentions(cli("inspect", str(saved(weights))).printed, "lacks", "linear_z.bias")
    assert_mentions(cli("inspect", str(BOLTZ.file("inputs"))).printed, "pair_mask", "[2, 6, 6]")


def test_convert_replaces_nothing(cli, tmp_path):
    (tmp_path / "own").write_text("precious")
    assert_mentions(cli("convert", *BOLTZ.words(out="own")).error, "exists")
    assert_mentions(cli("convert", *BOLTZ.words()).error, "out=FILE")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["precious"]


@settings(
    max_examples=150,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
    derandomize=True,
    deadline=None,
)
@given(case=st.sampled_from(CASES), data=st.data())
def test_damaged_names_and_shapes_raise_only_our_error(case, data, saved):
    weights = case.weights
    pieces = st.sampled_from(
        ["", ".", "//", "0", "07", "99999999999", "²", "#", "[", "layers.", "model."]
    )
    for name in data.draw(st.lists(st.sampled_from(sorted(weights)), max_size=3, unique=True)):
        cut = data.draw(st.sampled_from([m.end() for m in re.finditer(r"^|[./]|$", name)]))
        tensor = weights.pop(name)
        shapes = st.lists(st.sampled_from([0, 1, 2, *tensor.shape]), max_size=4).map(torch.ones)
        changed = st.sampled_from([tensor, tensor.long(), tensor.bool(), tensor.flatten()]) | shapes
        weights[name[:cut] + data.draw(pieces) + name[cut:]] = data.draw(changed)
    prefix = data.draw(st.none() | pieces | st.just(case.facts["key_prefix"]))
    with contextlib.suppress(AssemblyError):
        assert case.model(weights=saved(weights), prefix=prefix).state_dict()


@pytest.mark.parametrize(
    "prefix",
    [
        "evoformer.blocks[1]",
        "evoformer/blocks/1/",
        "evoformer.blocks.1.*",
        "evoformer.blocks.1.core",
    ],
)
def test_a_prefix_however_it_is_spelt(prefix, saved):
    file = saved(evoformer())
    expected = assemble("openfold_pair_stack", weights=file, prefix="evoformer.blocks.1")
    got = assemble("openfold_pair_stack", weights=file, prefix=prefix)
    assert_identical(got.state_dict(), expected.state_dict())


@pytest.mark.parametrize("prefix", ["1", "1."])
def test_a_round_of_our_own_file_by_its_number(prefix, saved, run):
    words = BOLTZ.words(weights=saved(BOLTZ.model().state_dict()), prefix=prefix)
    expected = run(*BOLTZ.words(prefix=f"{BOLTZ.facts['key_prefix']}layers.1"))
    assert_identical(run(*words).outputs, expected.outputs)


def test_advice_names_no_block_of_another_number_nor_one_that_cannot_run(saved):
    weights = evoformer()
    typed = "evoformer.blocks.12.pair_stack"
    message = refusal(assemble, "openfold_pair_stack", weights=saved(weights), prefix=typed)
    assert "Did you mean" not in message
    weights |= {f"axial.{leaf}.weight": torch.ones(2, 2) for leaf in ("to_q", "to_k", "to_v")}
    message = refusal(assemble, "openfold_pair_stack", weights=saved(weights), prefix="axial")
    assert "template_pair_attention" not in message


def test_a_parameter_that_an_option_or_a_missing_prefix_keeps_away(saved):
    message = refusal(Case("alphafold2_template_attention").model, mode="mean")
    assert_mentions(message, "w_mean", "AlphaFold 2's", "leave out the option")
    file = saved(EMBEDDER.model().state_dict())
    message = refusal(assemble, "template_pair_attention", weights=file)
    assert_mentions(message, "templates. Pick", "prefix=")


def test_a_run_says_which_options_a_converted_file_changes(cli, run):
    assert cli("convert", *INCOMING.words(), "out=converted").code == 0
    assert "with direction=incoming" in run(*INCOMING.words(weights="converted")).printed


@pytest.mark.parametrize("case", [DECODER, Case("esmfold2_atom_encoder"), EMBEDDER, BOLTZ])
def test_repeat_takes_fewer_blocks_of_any_published_pipeline(case, run, saved):
    first = {n: t for n, t in case.weights.items() if not re.search(r"(layers|blocks)\.[1-9]", n)}
    fewer = run(*case.words(repeat=1))
    assert_identical(fewer.outputs, run(*case.words(weights=saved(first))).outputs)
    assert "takes the first 1 of" in fewer.printed


@pytest.mark.parametrize("heads", [4, 8])
def test_a_run_says_when_its_heads_are_not_the_published_ones(heads, run, tmp_path):
    openfold(tmp_path / "w.pt")
    done = run("op=template_pair_attention", "weights=w.pt", "inputs=random", f"heads={heads}")
    assert ("where the published model has 4" in done.printed) == (heads != 4)


def test_a_prefix_typed_as_in_python(run):
    outputs = run(*INCOMING.words(prefix="evoformer.blocks[0].pair_stack.tri_mul_in")).outputs
    INCOMING.assert_matches(outputs)


def test_a_sweep_shows_the_entropy_of_the_attention_that_it_keeps(cli):
    assert_mentions(cli("-m", *EMBEDDER.words(seed="0,1")).printed, "templates.weights.entropy")


STACK = "template_embedder.template_pair_stack."
MONOMER = ["tri_att_start", "tri_att_end", "tri_mul_out", "tri_mul_in", "transition"]
MULTIMER = ["tri_mul_out", "tri_mul_in", "tri_att_start", "tri_att_end", "transition"]


def side_by_side():
    stack = under(STACK, EMBEDDER.weights)
    both = {"a": fused(stack), "b": stack}
    return {f"{key}.{name}": x for key in both for name, x in both[key].items()}


def whole_multimer(wrapper):
    """Versions 1 and 2 have the monomer's names in the stack, but another embedder."""
    weights = {STACK + name: x for name, x in under(STACK, EMBEDDER.weights).items()}
    weights["template_embedder.template_pair_embedder.dgram_linear.weight"] = torch.ones(8, 39)
    return {wrapper + name: tensor for name, tensor in weights.items()}


@pytest.mark.parametrize(
    ("weights", "keys", "order"),
    [
        (fused(under(STACK, EMBEDDER.weights)), {}, MULTIMER),
        (whole_multimer(""), {}, MULTIMER),
        (fused(whole_multimer("net.")), {}, MULTIMER),
        (under(STACK, EMBEDDER.weights), {"steps": {"blocks": {"order": MULTIMER}}}, MULTIMER),
        (whole_multimer(""), {"steps": {"blocks": {"order": MONOMER}}}, MONOMER),
        (under(STACK, EMBEDDER.weights), {}, MONOMER),
        (fused(EMBEDDER.weights), {}, MONOMER),
        (side_by_side(), {"prefix": "a"}, MULTIMER),
        (side_by_side(), {"prefix": "b"}, MONOMER),
    ],
)
def test_a_template_stack_runs_in_its_models_order(weights, keys, order, saved, tmp_path):
    model = assemble("openfold_template_stack", weights=saved(weights), **keys)
    pair = expected = model.load_inputs()["pair"]
    for number, name in product(range(2), order):
        name = name.replace("transition", "pair_transition")
        op = {"tri_att": "triangle_attention", "tri_mul": "triangle_multiplication"}
        step = assemble(
            op.get(name[:7], "transition"),
            weights=EMBEDDER.file("weights"),
            prefix=f"{STACK}blocks.{number}.{name}",
        )
        expected = expected + step({"pair": expected})["update"]
    norm = under(f"{STACK}layer_norm.", EMBEDDER.weights)
    expected = torch.layer_norm(expected, expected.shape[-1:], norm["weight"], norm["bias"])
    torch.testing.assert_close(model({"pair": pair})["pair"], expected)

    save_file(model.state_dict(), tmp_path / "state")
    model.save(tmp_path / "whole")
    for file in ("state", "whole"):
        again = assemble("openfold_template_stack", weights=tmp_path / file)
        assert_identical(again({"pair": pair}), model({"pair": pair}))


def test_a_run_in_the_multimers_order_says_so_and_replays(saved, run, cli):
    words = ["pipeline=openfold_template_stack", f"weights={saved(whole_multimer(''))}"]
    done = run(*words, "bundle=true", "~steps.blocks.steps.tri_mul_in", "out=a")
    assert_mentions(done.printed, "order=[tri_mul_out,tri_att_start,tri_att_end,transition]")
    assert cli("replay", "a").code == 0
    assert "Choose from: tri_att_start" in cli(*words, "steps.blocks.order=[a]").error


@pytest.mark.parametrize("start", [STACK, ""])
def test_a_template_block_is_not_taken_for_a_block_of_the_evoformer(start, saved):
    weights = {start + name: x for name, x in under(STACK, EMBEDDER.weights).items()}
    keys = {"weights": saved(weights), "prefix": f"{start}blocks.0"}
    assert "has no block" in refusal(assemble, "openfold_pair_stack", **keys)


@pytest.mark.parametrize("children", [["msa_att_row", "msa_transition"], []])
def test_a_pair_stack_says_what_it_took_and_what_it_left(children, saved, run, cli):
    file = saved(evoformer() | {f"evoformer.blocks.1.{name}.w": torch.ones(1) for name in children})
    printed = run("pipeline=openfold_pair_stack", f"weights={file}").printed
    left = ["Left out: the MSA track", "outer_product_mean", *children]
    assert_mentions(printed, "only the pair updates (tri_mul_out, tri_mul_in,", *left)
    assert_mentions(cli("inspect", str(file)).printed, *left)


def test_the_monomers_weights_keep_the_order_of_a_copy_that_the_user_rearranged():
    config = read_document(pipeline_configs()["openfold_template_stack"])[0]
    blocks = config["steps"]["blocks"]
    blocks["steps"] = {name: blocks["steps"][name] for name in MULTIMER}
    weights = EMBEDDER.file("weights")
    got = assemble(config, weights=weights)
    ordered = {"blocks": {"order": MULTIMER}}
    expected = assemble("openfold_template_stack", weights=weights, steps=ordered)
    assert_identical(got(got.load_inputs()), expected(got.load_inputs()))


def test_a_table_has_no_say_in_the_order_of_steps(saved, monkeypatch):
    for entry in (entry for table in tables() for entry in table.blocks.values()):
        monkeypatch.setitem(vars(entry), "steps", dict(reversed(entry.steps.items())))
    EMBEDDER.assert_runs_from(EMBEDDER.file("weights"))
    file = saved(evoformer())
    expected = assemble("openfold_pair_stack", weights=file).state_dict()
    assert_identical(assemble("pair_trunk", weights=file).state_dict(), expected)
    swapped = {"order": ["tri_mul_in", "tri_mul_out"], "prefix": "evoformer"}
    assert "has no block" in refusal(assemble, "pair_trunk", weights=file, **swapped)
