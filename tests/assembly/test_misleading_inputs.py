"""Inputs and ops that would give a plausible wrong number stop the run."""

import pytest
import torch
from torch.nn.functional import one_hot

from biotorch_assembly import register_op, signature
from biotorch_assembly.assembly.run import cgroups
from biotorch_assembly.assembly.run.memory import require_room
from biotorch_assembly.files.documents import read_document
from biotorch_assembly.files.shipped import op_configs, pipeline_configs
from biotorch_assembly.ops.declare.declaration import REGISTERED
from tests.helpers import assert_identical, assert_mentions, outer, random_model, refusal


@pytest.fixture
def own_op():
    def register(declaration, function):
        function.__name__ = "mine"
        register_op(declaration)(function)

    yield register
    del REGISTERED["mine"]


@pytest.mark.parametrize("name", ["3.pair", "0.transition.update", "2.tri_att_end.attention"])
def test_an_input_named_like_a_result_is_refused(name):
    model = random_model("pair_trunk", repeat=4)
    tensors = model.load_inputs()
    assert f"The input {name} has the name" in refusal(model, tensors | {name: tensors["pair"]})
    assert_identical(model(tensors | {"cotangent.pair": tensors["pair"]}), model(tensors))


@pytest.mark.parametrize(
    ("config", "index", "mask", "wrong"),
    [
        ("esmfold2_atom_decoder", "atom_to_token", "valid", 100),
        ("esmfold2_atom_attention_decoder", "atom_to_token", "valid", -1),
        ("token_pooling", "atom_to_token", "valid", -1),
        ("sequence_pair_embedding", "aatype", "pair_mask", 21),
        ("template_pair_features", "template_aatype", "template_all_atom_mask", 22),
    ],
)
def test_an_index_out_of_range_is_refused_except_at_padding(config, index, mask, wrong):
    model = random_model(config)
    tensors = model.load_inputs()
    tensors[index][..., -1] = wrong
    assert_mentions(refusal(model, tensors), f"{index} is {wrong} at [0, ", mask)
    real = tensors[index] != wrong
    shaped = {
        "pair_mask": outer,
        "template_all_atom_mask": lambda x: x[..., None].expand(*x.shape, 37),
    }
    padded = tensors | {mask: shaped.get(mask, torch.clone)(real)}
    assert_identical(model(padded), model(padded | {index: tensors[index] * real}))


def test_tokens_that_count_from_one_are_refused_also_where_nothing_tells_their_number():
    tensors = {"atom": torch.ones(1, 4, 3), "atom_to_token": torch.tensor([[1, 1, 2, 3]])}
    assert "starts at 1" in refusal(random_model("token_pooling", channels=3), tensors)
    assert not random_model("token_pooling", channels=3, num_tokens=4)(tensors)["token"][0, 0].any()


@pytest.mark.parametrize("width", [20, 21, 22, 32])
def test_a_one_hot_sequence_is_no_batch_of_proteins(width):
    model = random_model("sequence_pair_embedding")
    aatype = torch.arange(59) % 20
    assert "aatype.argmax(-1)" in refusal(model, {"aatype": one_hot(aatype, width)})
    assert len(model({"aatype": aatype[:width].expand(3, -1)})["query"]) == 3


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda pair: pair[:, :1], "axis N is 1"),
        (lambda pair: pair.mean((0, 1, 2)), "must have 4 axes"),
        (lambda pair: (pair, pair), "declares 1 outputs"),
        (lambda pair: {"other": pair}, "no tensor for update"),
        (lambda pair: None, "no tensor for update"),
    ],
)
def test_an_own_op_must_return_what_it_declares(own_op, result, words):
    declaration = signature(activations={"pair": "B N N C"}, outputs={"update": "B N N C"})
    own_op(declaration, lambda activations: result(activations["pair"]))
    model = random_model({"op": "mine", "add": {"update": "pair"}})
    assert words in refusal(model, {"pair": torch.ones(1, 3, 3, 2)})


@pytest.mark.parametrize("axes", ["B T N N", "B T"])
def test_an_own_ops_template_mask_takes_what_ours_take(own_op, axes):
    declaration = signature(
        activations={"template": "B T N N C"},
        masks={"template_mask": axes},
        outputs={"kept": "B T"},
    )
    own_op(
        declaration,
        lambda activations, masks: masks["template_mask"].reshape(1, 4, -1)[..., 0].float(),
    )
    model = random_model(
        {"op": "mine", "masks": {"template_mask": {"source": "first", "count": 3}}}
    )
    tensors = {"template": torch.ones(1, 4, 3, 3, 2), "template_mask": torch.tensor([[1, 0, 1, 1]])}
    assert model(tensors)["kept"].tolist() == [[1, 0, 1, 0]]


@pytest.mark.parametrize("axes", ["B N N T", "T N N", "B N T"])
def test_first_never_selects_along_another_axis_than_the_templates(own_op, axes):
    declaration = signature(
        activations={"x": axes}, masks={"template_mask": axes}, outputs={"y": axes}
    )
    own_op(declaration, lambda activations, masks: activations["x"])
    masks = {"template_mask": {"source": "first", "count": 1}}
    assert "selects templates" in refusal(random_model, {"op": "mine", "masks": masks})


@pytest.mark.parametrize("name", [*pipeline_configs(), *op_configs()])
def test_a_model_runs_on_its_own_inputs(name):
    model = random_model(name)
    assert all(tensor.any() for tensor in model(model.load_inputs()).values())


@pytest.mark.parametrize(
    ("groups", "limits"),
    [
        (
            "0::/slurm/job_1/step_0",
            {"slurm/job_1/memory.max": 10**6, "slurm/job_1/step_0/memory.max": "max"},
        ),
        ("0::/", {"memory.max": 10**6}),
        ("5:cpu:/a\n4:memory:/docker/1\n0::/", {"memory/memory.limit_in_bytes": 10**6}),
        (
            "4:memory:/a:b",
            {"memory/a:b/memory.limit_in_bytes": 10**6, "memory/memory.limit_in_bytes": 2**63},
        ),
    ],
)
def test_the_memory_refusal_heeds_a_cgroup(groups, limits, tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "OWN_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(cgroups, "MOUNT", tmp_path)
    require_room(10**6 + 1, torch.device("cpu"))
    for name, text in {"groups": groups, **limits}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    require_room(10**6, torch.device("cpu"))
    assert "cgroup) has 1.0 MB" in refusal(require_room, 10**6 + 1, torch.device("cpu"))


def test_yaml_numbers_are_read_as_they_look(tmp_path):
    values = {"010": 10, "-007": -7, "08": 8, "0": 0, "1_000": 1000, "0x1b": 27, "0o17": 15}
    values |= {"010.5": 10.5, "1e-3": 0.001, "1:30": "1:30", "1:30.5": "1:30.5", "'010'": "010"}
    (tmp_path / "a.yaml").write_text("a:\n" + "".join(f"- {text}\n" for text in values))
    assert read_document(tmp_path / "a.yaml")[0]["a"] == list(values.values())
