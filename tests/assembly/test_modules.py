"""Steps are modules that hook, print, prune and wrap like any other."""

import copy

import pytest
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.utils import parametrize, prune

from biotorch_assembly import assemble, triangle_attention
from tests.assembly.test_repeats import RECYCLED, X
from tests.helpers import MODEL, assert_identical, assert_mentions, outer, random_model, refusal

STEP = "2.tri_att_start"


@pytest.fixture
def model():
    return random_model("pair_trunk", repeat=4)


@pytest.fixture
def tensors(model):
    return model.load_inputs() | {"pair_mask": outer(torch.arange(12)[None] < 10)}


def without(model, *steps):
    """A copy in which these steps give an update of zero."""
    twin = copy.deepcopy(model)
    with torch.no_grad():
        for step in map(twin.get_submodule, steps):
            step.w_out.zero_(), step.b_out.zero_()
    return twin


@pytest.mark.parametrize("grad", [False, True])
def test_a_hook_sees_the_steps_tensors_and_may_keep_them(model, tensors, grad):
    step, seen = model.get_submodule(STEP), []
    with torch.set_grad_enabled(grad):
        expected = model(tensors)
        step.register_forward_hook(lambda _, arguments, results: seen.append((*arguments, results)))
        assert_identical(model(tensors), expected)
        ((given, results),) = seen
        assert_identical(given["pair_mask"], tensors["pair_mask"])
        update = triangle_attention(given, dict(step.named_parameters()), given)
        assert_identical(results, {"update": update})
        assert_identical(step(given), results)


def test_what_a_hook_returns_is_used_until_it_is_removed(model, tensors):
    intact, zeros = model(tensors), torch.zeros_like(tensors["pair"])
    handle = model.get_submodule(STEP).register_forward_hook(lambda *_: {"update": zeros})
    with torch.no_grad():
        got = model(tensors)
    assert not zeros.any()
    handle.remove()
    torch.testing.assert_close(got, without(model, STEP)(tensors))
    assert_identical(model(tensors), intact)


def test_a_pre_hook_changes_what_the_step_reads_and_not_the_residual(tensors):
    model = random_model("pair_trunk", repeat=4, outputs=["1.pair", "2.pair"])
    first = model.get_submodule("2.tri_mul_out")
    first.register_forward_pre_hook(lambda _, given: {**given[0], "pair": given[0]["pair"].cos()})
    others = ["2.tri_mul_in", "2.tri_att_start", "2.tri_att_end", "2.transition"]
    got = without(model, *others)(tensors)
    update = first.forward({**tensors, "pair": got["1.pair"].cos()})["update"]
    torch.testing.assert_close(got["2.pair"], got["1.pair"] + update)


def test_hooks_on_a_round_and_on_a_pipeline_fire_with_their_named_tensors():
    model = assemble(MODEL, outputs=["pair", "trunk.0.pair", "trunk.1.pair"])
    tensors, seen = model.load_inputs(), {}
    real = outer(tensors["residue_mask"])
    expected = model(tensors)
    for path in ("trunk", "trunk.1"):
        model.get_submodule(path).register_forward_hook(
            lambda _, given, results, path=path: seen.update({path: (*given, results)})
        )
    with torch.no_grad():
        torch.testing.assert_close(model(tensors), expected)
    found = [seen["trunk.1"][0]["pair"], seen["trunk.1"][1]["pair"], seen["trunk"][1]["pair"]]
    wanted = [expected[name] for name in ("trunk.0.pair", "trunk.1.pair", "pair")]
    torch.testing.assert_close([x[real] for x in found], [x[real] for x in wanted])


def test_a_hook_on_a_round_can_skip_it_or_feed_it(model, tensors):
    steps = [f"2.{name}" for name, _ in model.get_submodule("2").named_children()]
    expected = without(model, *steps)(tensors)
    with model.get_submodule("2").register_forward_hook(lambda _, given, results: given[0]):
        torch.testing.assert_close(model(tensors), expected)
    expected = model({**tensors, "pair": -tensors["pair"]})
    model.get_submodule("0").register_forward_pre_hook(lambda _, given: {"pair": -given[0]["pair"]})
    assert_identical(model(tensors), expected)


def test_a_hook_fires_in_each_shared_round_and_on_a_step_that_no_output_needs(own_ops):
    model, fired = random_model(RECYCLED, outputs=["0.embed.y"]), []
    for name in ("embed", "trunk"):
        model.get_submodule(name).register_forward_hook(lambda *_, name=name: fired.append(name))
    model({"x": X})
    assert fired == ["embed", "trunk"] * 3


def test_a_global_hook_sees_every_module(model, tensors):
    seen = []
    with nn.modules.module.register_module_forward_hook(lambda module, *_: seen.append(module)):
        got = model(tensors)
    assert set(seen) == set(model.modules())
    assert_identical(got, model(tensors))


@pytest.mark.parametrize("path", [STEP, "2"])
@pytest.mark.parametrize("wrong", [lambda x: x, lambda x: {"other": x}])
def test_a_hook_that_returns_something_else_is_refused(model, tensors, path, wrong):
    model.get_submodule(path).register_forward_hook(lambda *_: wrong(tensors["pair"]))
    assert_mentions(refusal(model, tensors), path, "hook", "dict")


@pytest.mark.parametrize("wrong", [lambda x: x, lambda x: {"other": x}])
def test_a_pre_hook_that_returns_something_else_is_refused(model, tensors, wrong):
    model.get_submodule(STEP).register_forward_pre_hook(lambda *_: wrong(tensors["pair"]))
    assert_mentions(refusal(model, tensors), "pre-hook", "dict of pair, pair_mask")


@pytest.mark.parametrize(("config", "path"), [("pair_trunk", "0.transition"), ("transition", "")])
def test_prune(config, path):
    model = random_model(config)
    tensors, twin, step = model.load_inputs(), copy.deepcopy(model), model.get_submodule(path)
    model(tensors)
    prune.l1_unstructured(step, "w_up", amount=0.5)
    with torch.no_grad():
        step.w_up_orig.mul_(2)
        twin.get_submodule(path).w_up.mul_(2 * step.w_up_mask)
    (got,) = model(tensors).values()
    assert_identical([got], list(twin(tensors).values()))
    got.square().sum().backward()
    assert_identical(step.w_up_orig.grad != 0, step.w_up_mask.bool())


class LowRank(nn.Module):
    def __init__(self, weight):
        super().__init__()
        generator = torch.Generator().manual_seed(0)
        self.down = nn.Parameter(torch.randn(len(weight), 2, generator=generator))
        self.up = nn.Parameter(torch.randn(2, weight[0].numel(), generator=generator) / 10)

    def forward(self, weight):
        return weight + (self.down @ self.up).view_as(weight)


def test_parametrize_gives_low_rank_adaptation(model, tensors):
    twin, step = copy.deepcopy(model), model.requires_grad_(False).get_submodule(STEP)
    parametrize.register_parametrization(step, "w_q", adapter := LowRank(step.w_q))
    merged = twin.get_submodule(STEP).w_q
    merged.data = step.w_q.detach()
    got, expected = model(tensors)["pair"], twin(tensors)["pair"]
    torch.testing.assert_close(got, expected)
    got.sin().sum().backward(), expected.sin().sum().backward()
    torch.testing.assert_close(adapter.up.grad, adapter.down.T @ merged.grad.flatten(1))


def test_a_module_of_ones_own_can_take_a_steps_place(model, tensors):
    class Nothing(nn.Module):
        def forward(self, tensors):
            return {"update": torch.zeros_like(tensors["pair"])}

    expected = without(model, STEP)(tensors)
    model.set_submodule(STEP, Nothing())
    assert_identical(model(tensors), expected)


def test_eval_on_one_step_switches_off_only_its_dropout():
    step = {"op": "sequence_weighted_msa_attention", "sequence_dropout": 0.5}
    model = random_model({"steps": {"a": step, "b": step}}, outputs=["a.update", "b.update"])
    tensors = model.load_inputs()
    expected = model(tensors) | {"a.update": model.eval()(tensors)["a.update"]}
    model.b.train()
    model.seed = 0
    assert_identical(model(tensors), expected)


def test_print_shows_ops_options_and_sizes():
    assert_mentions(
        str(assemble(MODEL)),
        "(templates): OpModule(template_pair_attention, mode=attention",
        "(tri_att_end): OpModule(triangle_attention, node=ending",
        "channels=32, heads=",
    )
    assert_mentions(str(random_model("transition")), "transition", "hidden_channels=64")


@pytest.mark.parametrize(
    ("config", "attention", "result"),
    [
        ("pair_trunk", "0.tri_att_end.attention", "pair"),
        ("template_to_trunk", "templates.weights", "pair"),
        ("msa_to_pair", "1.msa_attention.attention", "msa"),
        ("msa_to_pair", "1.msa_attention.sequence_weights", "msa"),
        ("atom_encoder_decoder", "decoder.1.attention", "position_update"),
    ],
)
def test_attention_in_the_outputs_is_on_the_path_to_the_result(config, attention, result):
    model = random_model(config, outputs=[attention, result])
    outputs = model(model.load_inputs())
    outputs[attention].retain_grad()
    outputs[result].sin().sum().backward()
    assert outputs[attention].grad.any()


def twins():
    return [random_model("pair_trunk", repeat=2, checkpoint=on) for on in (False, True)]


def gradient_of(outputs, tensors):
    return torch.autograd.grad(outputs["pair"].sin().sum(), list(tensors))


def test_checkpoint_recomputes_with_the_parameters_of_a_functional_call(tensors):
    found, tensors = [], tensors | {"pair": tensors["pair"].double()}
    for model in map(nn.Module.double, twins()):
        other = {k: (1.5 * x).detach().requires_grad_() for k, x in model.named_parameters()}

        def call(parameters, model=model):
            return torch.func.functional_call(model, parameters, (tensors,))

        found.append(gradient_of(call(other), other.values()))
        by_func = torch.func.grad(lambda parameters: call(parameters)["pair"].sin().sum())(other)
        torch.testing.assert_close(tuple(by_func.values()), found[-1])
    assert_identical(*found)


@pytest.mark.parametrize("path", ["1.tri_att_start", "1"])
def test_checkpoint_follows_the_hooks_of_the_forward_pass(tensors, path):
    found = []
    for model in twins():
        step, fired = model.get_submodule(path), []

        def double(_, given, fired=fired):
            fired.append(True)
            return given[0] | {"pair": given[0]["pair"].square()}

        with step.register_forward_pre_hook(double):
            hooked = model(tensors)
        plain = model(tensors)
        found.append(gradient_of(hooked, model.parameters()))
        with step.register_forward_pre_hook(double):
            found[-1] += gradient_of(plain, model.parameters())
        assert len(fired) == 1
    assert_identical(*found)


def test_an_adapter_trains_under_checkpoint_and_is_saved_merged(tensors, tmp_path):
    found = []
    for model in twins():
        step = model.get_submodule("1.transition")
        parametrize.register_parametrization(step, "w_up", adapter := LowRank(step.w_up))
        prune.l1_unstructured(model.get_submodule("0.transition"), "w_up", amount=0.5)
        found.append(gradient_of(model(tensors), adapter.parameters()))
    assert_identical(*found)
    model.get_parameter("0.transition.w_up_orig").data *= 2
    model.save(file := tmp_path / "w.safetensors")
    assert_identical(assemble("pair_trunk", weights=file)(tensors), model(tensors))


@pytest.mark.parametrize(("config", "path"), [("pair_trunk", "0.transition"), ("transition", "")])
def test_save_keeps_what_the_user_attached_and_not_the_parts_of_adapters(config, path, tmp_path):
    model = random_model(config)
    step = model.get_submodule(path)
    model.head = prune.l1_unstructured(nn.Linear(2, 3), "weight", amount=0.5)
    step.register_buffer("site_mask", torch.arange(3.0))
    expected = model.state_dict()
    parametrize.register_parametrization(step, "w_up", LowRank(step.w_up))
    prune.l1_unstructured(step, "w_out", amount=0.5)
    for leaf in "w_up", "w_out":
        expected[f"{path}.{leaf}".lstrip(".")] = getattr(step, leaf).detach()
    model.save(file := tmp_path / "w.safetensors")
    saved = load_file(file)
    assert saved.keys() == expected.keys()
    assert_identical([saved[name] for name in expected], list(expected.values()))


@pytest.mark.parametrize("wrong", [lambda x: x[..., :1], lambda x: x[0], torch.Tensor.double])
def test_a_hook_on_a_round_must_keep_shape_and_dtype(model, tensors, wrong):
    model.get_submodule("3").register_forward_hook(lambda _, __, r: {"pair": wrong(r["pair"])})
    assert_mentions(refusal(model, tensors), "hook on 3", "[1, 12, 12, 32]")


def test_a_pre_hook_cannot_pass_a_parameter(model, tensors):
    step = model.get_submodule(STEP)
    step.register_forward_pre_hook(lambda _, given: given[0] | {"w_q": 0 * step.w_q})
    assert_mentions(refusal(model, tensors), "w_q is a parameter")


def test_identity_can_take_a_rounds_place(model, tensors):
    model.set_submodule("3", nn.Identity())
    assert_identical(model(tensors), random_model("pair_trunk", repeat=3)(tensors))


def test_vmap_over_the_target_of_a_residual():
    model = random_model("template_pair_attention", mode="mean", add={"update": "pair"})
    tensors = model.load_inputs()
    pairs = torch.stack([tensors["pair"], -tensors["pair"]])
    with torch.no_grad():
        got = torch.func.vmap(lambda pair: model(tensors | {"pair": pair})["pair"])(pairs)
        torch.testing.assert_close(got[1], model(tensors | {"pair": pairs[1]})["pair"])
