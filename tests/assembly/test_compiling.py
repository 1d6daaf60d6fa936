"""`torch.compile` and `torch.export` give eager's numbers."""

import pytest
import torch

from biotorch_assembly import AssemblyError, assemble
from tests.assembly.test_repeats import HALVING, RECYCLED, X
from tests.helpers import MODEL, assert_mentions, outer, random_model

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


@pytest.fixture
def compiled():
    yield lambda model: torch.compile(model, fullgraph=True, backend="aot_eager")
    torch.compiler.reset()


def with_gradients(model, run, tensors):
    outputs = run(tensors)
    loss = sum(output.sin().sum() for output in outputs.values())
    return outputs, torch.autograd.grad(loss, list(model.parameters()))


def test_padding_after_a_call_without_any(compiled):
    model = assemble(MODEL, dtype="float64", steps={"trunk": {"repeat": 1, "checkpoint": True}})
    full = model.load_inputs()
    full["residue_mask"] = torch.ones_like(full["residue_mask"])
    real = torch.arange(12)[None] < 9
    padded = full | {"residue_mask": real}
    padded["pair"] = full["pair"].where(outer(real)[..., None], torch.nan)
    run, exported = compiled(model), torch.export.export(model, (full,)).module()
    for tensors in (full, padded):
        expected = with_gradients(model, model, tensors)
        torch.testing.assert_close(with_gradients(model, run, tensors), expected)
        torch.testing.assert_close(exported(tensors), expected[0])


def test_another_length_and_a_hook(compiled):
    model = random_model({"steps": {"a": {"op": "transition", "add": {"update": "pair"}}}})
    model.a.register_forward_hook(lambda _, given, results: {"update": 3 * results["update"]})
    run, pair = compiled(model), model.load_inputs()["pair"]
    for length in (12, 7, 5):
        tensors = {"pair": pair[:, :length, :length]}
        torch.testing.assert_close(run(tensors), model(tensors))


def test_draws_and_dropout(compiled):
    masks = {"msa_mask": {"source": "bernoulli", "keep": 0.8}}
    model = random_model("sequence_weighted_msa_attention", sequence_dropout=0.5, masks=masks)
    tensors, run = model.load_inputs(), compiled(model)
    expected = [model(tensors) for _ in range(12)]
    model.seed = 0
    torch.testing.assert_close([run(tensors) for _ in range(12)], expected)
    model.eval()
    torch.testing.assert_close(run(tensors), model(tensors))


def test_repeats(compiled, own_ops):
    model = random_model(RECYCLED, stop_gradient=True)
    expected = with_gradients(model, model, {"x": X})
    torch.testing.assert_close(with_gradients(model, compiled(model), {"x": X}), expected)
    model = assemble({**HALVING, "repeat": 4, "until": "small"})
    run = compiled(model)
    for factor in (100, 1):
        torch.testing.assert_close(run({"x": factor * X}), model({"x": factor * X}))


def test_wrong_values_are_still_refused(compiled):
    model = random_model("token_broadcast")
    tensors = model.load_inputs()
    tensors["valid"] = torch.ones(tensors["atom_to_token"].shape)
    run = compiled(model)
    torch.testing.assert_close(run(tensors), model(tensors))
    for name, words in {"atom_to_token": "out of range", "valid": "other than 0 and 1"}.items():
        with pytest.raises(AssemblyError) as caught:
            run(tensors | {name: tensors[name] + 100})
        assert_mentions(str(caught.value), name, words)


def test_export_with_a_size_that_only_values_tell():
    model = random_model({"steps": {"a": {"op": "token_pooling"}, "b": {"op": "token_broadcast"}}})
    tensors = model.load_inputs()
    torch.testing.assert_close(
        torch.export.export(model, (tensors,)).module()(tensors), model(tensors)
    )


def test_export_in_training_keeps_the_first_draw():
    model = random_model("sequence_weighted_msa_attention", sequence_dropout=0.5)
    tensors = model.load_inputs()
    torch.testing.assert_close(
        torch.export.export(model, (tensors,)).module()(tensors), model(tensors)
    )
