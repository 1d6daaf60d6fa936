"""openfold_structure_to_pair as its parts, on any clone."""

import torch
from safetensors.torch import save_file

from biotorch_assembly import assemble, sequence_pair_embedding, template_pair_features
from tests.checkpoints.cases import Case
from tests.helpers import assert_identical

EMBEDDER = Case("openfold_template_embedder")
ROWS = {"tf_z_i": 22, "tf_z_j": 22, "relpos": 65}


def model_and_parts(**overrides):
    generator = torch.Generator().manual_seed(0)

    def draw(*shape):
        return torch.randn(shape, generator=generator)

    ours = {}
    weights = EMBEDDER.weights
    for (name, rows), side in zip(ROWS.items(), ("left", "right", "relative"), strict=True):
        ours[f"w_{side}"], ours[f"b_{side}"] = draw(rows, 11), draw(11)
        weights[f"input_embedder.linear_{name}.weight"] = ours[f"w_{side}"].T.contiguous()
        weights[f"input_embedder.linear_{name}.bias"] = ours[f"b_{side}"]
    weights["recycling_embedder.layer_norm_z.bias"] = ours["recycle_norm_bias"] = draw(11)
    weights["recycling_embedder.linear.bias"] = ours["b_recycle"] = draw(11)
    save_file(weights, "w")
    inputs = {
        "aatype": torch.randint(21, (1, 7), generator=generator),
        "template_aatype": torch.randint(22, (1, 3, 7), generator=generator),
        "template_all_atom_positions": 9 * draw(1, 3, 7, 37, 3),
        "template_all_atom_mask": draw(1, 3, 7, 37) < 1.5,
        "template_mask": torch.tensor([[True, False, True]]),
    }
    model = assemble("openfold_structure_to_pair", weights="w", heads=4, **overrides)
    query = sequence_pair_embedding(ours, {"pair_mask": torch.ones(1, 7, 7).bool()}, inputs)
    features = template_pair_features(inputs, inputs, inputs)
    return model(inputs), {"query": query, "template_pair_feat": features}


def test_the_pair_is_the_query_plus_the_embedders_update():
    outputs, parts = model_and_parts()
    expected = EMBEDDER.model()(parts | {"template_mask": torch.tensor([[True, False, True]])})
    expected |= {"query": parts["query"], "pair": parts["query"] + expected["update"]}
    assert_identical(outputs, expected)


def test_a_mask_source_leaves_a_template_out():
    outputs, parts = model_and_parts(
        masks={"template_mask": {"source": "chosen", "indices": [1, 2]}}
    )
    alone = EMBEDDER.model()(parts | {"template_pair_feat": parts["template_pair_feat"][:, 2:]})
    torch.testing.assert_close(outputs["update"], alone["update"])
    assert not outputs["weights"][..., :2].any()


def test_the_first_output_which_a_sweep_shows_depends_on_the_templates():
    first, _ = next(iter(model_and_parts()[0].items()))
    assert first == "pair"
