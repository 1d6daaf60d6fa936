"""One block, saved as each project saves it, gives the same numbers."""

import gzip
import json
import os
import struct
from argparse import Namespace
from compression import zstd
from pathlib import Path

import numpy
import pytest
import torch
from omegaconf import OmegaConf
from safetensors.torch import save_file

from biotorch_assembly.files import tensors as tensor_files
from biotorch_assembly.files.tensors import read_headers, read_tensors
from tests.checkpoints.cases import CASES, Case
from tests.helpers import assert_identical, assert_mentions, refusal

EMBEDDER, BOLTZ = Case("openfold_template_embedder"), Case("boltz_pairformer_noseq")
DECODER, MEAN = Case("esmfold2_atom_decoder"), Case("alphafold3_template_mean")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="model.pt", **options):
    torch.save(content, name, **options)
    return name


def prefixed(prefix, tensors):
    return {prefix + name: tensor for name, tensor in tensors.items()}


def spoilt(tensors):
    return {name: tensor + 1 for name, tensor in tensors.items()}


class Hyperparameters(dict):
    """Like Lightning's AttributeDict."""


@pytest.mark.parametrize(
    "wrap",
    [
        lambda w: w,
        lambda w: {name: torch.nn.Parameter(tensor) for name, tensor in w.items()},
        lambda w: {"state_dict": prefixed("model.", spoilt(w)), "ema": {"params": w, "decay": 0.9}},
        lambda w: {"module": prefixed("module.model.", w), "global_steps": 7},
        lambda w: {"state_dict": prefixed("model._orig_mod.", w), "optimizer_states": [spoilt(w)]},
    ],
    ids=["bare", "parameters", "averaged", "deepspeed", "compiled"],
)
def test_openfold_wrappers(wrap):
    EMBEDDER.assert_runs_from(saved(wrap(EMBEDDER.weights)))


@pytest.mark.parametrize("prefix", ["state_dict", "state_dict.model.template_embedder."])
def test_a_prefix_can_ask_for_the_weights_that_are_not_averaged(prefix):
    weights = EMBEDDER.weights
    file = saved({"state_dict": prefixed("model.", weights), "ema": {"params": spoilt(weights)}})
    EMBEDDER.assert_runs_from(file, prefix=prefix)


def test_numpy_arrays_in_a_pickle_count_as_tensors(run):
    expected = run(*BOLTZ.words()).outputs
    arrays = {name: tensor.numpy() for name, tensor in BOLTZ.inputs.items()}
    arrays["pair"] = numpy.asfortranarray(arrays["pair"]).astype(">f4")
    arrays |= {"names": numpy.array(["a"]), "objects": numpy.array([{}]), "n": numpy.int64(3)}
    for content in (arrays, arrays | {"pair": BOLTZ.inputs["pair"]}):
        assert_identical(run(*BOLTZ.words(inputs=saved(content))).outputs, expected)


def test_the_format_from_before_torch_1_6():
    EMBEDDER.assert_runs_from(saved(EMBEDDER.weights, _use_new_zipfile_serialization=False))


def test_the_old_format_keeps_views_and_dtypes_and_refuses_code_and_cut_files(tmp_path):
    base, file = torch.arange(24.0).view(4, 6), tmp_path / "old.pt"
    tensors = {"view": base[1:, ::2].T, "base": torch.nn.Parameter(base), "empty": torch.empty(0)}
    tensors |= {str(d): base.to(d) for d in (torch.bfloat16, torch.int8, torch.bool, torch.long)}
    torch.save(
        torch.nn.Linear(2, 3).state_dict() | tensors, file, _use_new_zipfile_serialization=False
    )
    headers = read_headers([file])
    read = read_tensors([(headers[name], None) for name in tensors], torch.device("cpu"))
    torch.testing.assert_close(list(read), list(tensors.values()), rtol=0, atol=0)

    file.write_bytes(file.read_bytes()[:-3])
    assert "ends within a tensor" in refusal(read_headers, [file])
    torch.save({"w": base, "call": print}, file, _use_new_zipfile_serialization=False)
    assert "print" in refusal(read_headers, [file])


@pytest.mark.parametrize(
    "case", [case for case in CASES if "legacy_key_prefix" in case.facts], ids=lambda c: c.name
)
def test_legacy_names_in_the_file_and_in_prefix(case):
    new, old = case.facts["key_prefix"], case.facts["legacy_key_prefix"]
    file = saved({old + name.removeprefix(new): t for name, t in case.weights.items()})
    for prefix in (None, old, new, new.rstrip(".")):
        case.assert_runs_from(file, prefix=prefix)


def test_a_name_in_both_forms_is_refused():
    legacy = {"template_pointwise_att.mha.linear_o.bias": torch.ones(11)}
    message = refusal(EMBEDDER.model, weights=saved(EMBEDDER.weights | legacy))
    assert_mentions(message, "linear_o.bias", "no place")


def test_a_lightning_checkpoint_with_config_objects():
    checkpoint = {
        "state_dict": BOLTZ.weights,
        "ema": {"params": spoilt(BOLTZ.weights)},
        "hyper_parameters": Hyperparameters(
            model=OmegaConf.create({"sizes": [1, 2], "heads": {"count": 3}}),
            arguments=Namespace(rate=numpy.float64(0.1), folder=Path("a")),
        ),
    }
    BOLTZ.assert_runs_from(saved(checkpoint, "boltz2_conf.ckpt"))


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call[0], self.call[1:]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "call", [(os.mkdir, "ran"), (exec, "open('ran', 'w')"), (numpy.savetxt, "ran", [1])]
)
def test_a_pickle_never_runs_code(call, zipped, tmp_path):
    checkpoint = {"state_dict": BOLTZ.weights, "hook": Calls(*call)}
    file = saved(checkpoint, _use_new_zipfile_serialization=zipped)
    if zipped and call[0] is not os.mkdir:
        BOLTZ.assert_runs_from(file)
    else:
        assert_mentions(refusal(BOLTZ.model, weights=file), file, "save_file")
    assert not (tmp_path / "ran").exists()


def test_pickles_without_named_tensors():
    endless = {}
    endless["a"] = endless["b"] = endless
    assert_mentions(refusal(BOLTZ.model, weights=saved(endless)), "contain themselves")
    for content in (torch.ones(3), torch.nn.Linear(2, 3), [torch.ones(3)]):
        assert_mentions(refusal(BOLTZ.model, weights=saved(content)), "state_dict()")


def test_a_rewritten_file_is_read_anew():
    for weights in (BOLTZ.weights, spoilt(BOLTZ.weights)):
        bias = BOLTZ.model(weights=saved(weights)).state_dict()["0.transition.norm_bias"]
        assert_identical(
            bias, weights["template_module.pairformer.layers.0.transition_z.norm.bias"]
        )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("save", [save_file, torch.save])
def test_half_precision_is_widened(dtype, save):
    halves = {name: tensor.to(dtype) for name, tensor in BOLTZ.weights.items()}
    save(halves, "half")
    save({name: tensor.float() for name, tensor in halves.items()}, "wide")
    assert_identical(*(BOLTZ.model(weights=file).state_dict() for file in ("half", "wide")))


@pytest.mark.parametrize("save", [numpy.savez, numpy.savez_compressed])
def test_npz(save):
    case = Case("alphafold2_template_attention")
    arrays = {
        name: tensor.numpy().astype(">f4", order="F") for name, tensor in case.weights.items()
    }
    save("params.npz", **arrays, pickled=numpy.array([{}], dtype=object))
    for prefix in (None, case.facts["key_prefix"], "evoformer/template_embedding"):
        case.assert_runs_from("params.npz", prefix=prefix)


def record(scope, name, tensor):
    texts = [text.encode() for text in (scope, name, str(tensor.dtype).removeprefix("torch."))]
    data = tensor.view(torch.uint8).numpy().tobytes()
    lengths = struct.pack("<5i", *map(len, texts), tensor.ndim, len(data))
    return lengths + b"".join(texts) + struct.pack(f"<{tensor.ndim}i", *tensor.shape) + data


@pytest.mark.parametrize(("file", "pack"), [("af3.bin", bytes), ("a.bin.zst", zstd.compress)])
def test_alphafold3_records(file, pack, tmp_path):
    ((key, weights),) = MEAN.weights.items()
    records = [
        record("__meta__", "__identifier__", torch.arange(64, dtype=torch.uint8)),
        record(*key.split(":"), weights),
        record("diffuser/other", "weights", torch.ones(3, 2, dtype=torch.bfloat16)),
    ]
    (tmp_path / file).write_bytes(b"".join(map(pack, records)))
    MEAN.assert_runs_from(file)
    (tmp_path / file).write_bytes(pack(b"".join(records)[:-2]))
    assert_mentions(refusal(MEAN.model, weights=file), file, "diffuser/other:weights")


@pytest.fixture
def folder(tmp_path):
    """A sharded Hugging Face model, with a language model in a shard of its own."""
    folder = tmp_path / "ESMFold2"
    folder.mkdir()
    weights = prefixed("esmfold2.", DECODER.weights)
    shard_of = {name: f"model-{n % 2}.safetensors" for n, name in enumerate(weights)}
    weights["esmc.embed.weight"], shard_of["esmc.embed.weight"] = torch.ones(9), "lm.safetensors"
    for shard in set(shard_of.values()):
        save_file({n: t for n, t in weights.items() if shard_of[n] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    (folder / "config.json").write_text(json.dumps(DECODER.facts["constructor"]["config"]))
    return folder


@pytest.mark.parametrize("inside", ["", "model.safetensors.index.json"])
def test_a_model_folder_gives_heads_radius_and_rotary_settings(folder, inside):
    model = DECODER.model(weights=folder / inside, heads=None, radius=None)
    DECODER.assert_matches(DECODER.results(model, without=["rope_cos", "rope_sin"]))


def test_a_run_records_the_files_that_it_read(folder, run):
    manifest = run(*DECODER.words(weights="ESMFold2/", heads=None, radius=None)).manifest
    read = {Path(file).name for file in manifest["files"]}
    assert read == {
        "config.json",
        "model-0.safetensors",
        "model-1.safetensors",
        "inputs.safetensors",
    }
    assert manifest["config"]["steps"]["layers"]["radius"] == 3


def test_the_user_may_change_an_option_of_the_config_but_not_a_size(folder):
    notes = DECODER.model(weights=folder, radius=1).notes(DECODER.inputs)
    assert_mentions(" ".join(notes), "radius=1 is set", "has 3")
    assert_mentions(refusal(DECODER.model, weights=folder, heads=4), "heads=4", "config.json")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"model_type": "llama", "sliding_window": 4096}, ["Say heads=N"]),
        ({"sliding_window": "wide"}, ["sliding_window must be a number"]),
    ],
)
def test_a_config_that_does_not_serve(folder, config, words):
    (folder / "config.json").write_text(json.dumps(config))
    assert_mentions(refusal(DECODER.model, weights=folder, heads=None), *words)


def test_a_missing_shard(folder):
    (folder / "model-1.safetensors").unlink()
    assert_mentions(refusal(DECODER.model, weights=folder), "model-1.safetensors", "missing")


def test_an_index_cannot_lead_out_of_its_folder(folder):
    index = {"weight_map": {"a": str(DECODER.file("weights"))}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert_mentions(refusal(DECODER.model, weights=folder), "beside it")


def test_rfdiffusion_gives_its_heads_in_the_pickle():
    case = Case("rfdiffusion_template_attention")
    other = {name.replace("attn", "attn_tor"): t + 1 for name, t in case.weights.items()}
    checkpoint = {
        "final_state_dict": spoilt(case.weights),
        "model_state_dict": case.weights | other,
        "config_dict": {"model": {"n_head_templ": 4, "n_head_msa": 7}},
    }
    case.assert_runs_from(saved(checkpoint), heads=None)


def test_only_the_blocks_tensors_are_read(monkeypatch):
    read, reader = [], tensor_files._stored_tensors
    monkeypatch.setattr(
        tensor_files,
        "_stored_tensors",
        lambda file, names: read.extend(names) or reader(file, names),
    )
    BOLTZ.model(weights=saved(BOLTZ.weights | {"structure_module.weight": torch.ones(5)}))
    assert sorted(read) == sorted(BOLTZ.weights)


@pytest.mark.parametrize("save", [save_file, torch.save, lambda w, f: numpy.savez(f, **w)])
@pytest.mark.parametrize("share", [0.001, 0.01, 0.5, 0.99])
def test_a_truncated_file(save, share, tmp_path):
    file = tmp_path / "weights.npz"
    save(BOLTZ.weights, file)
    file.write_bytes(file.read_bytes()[: int(share * file.stat().st_size)])
    assert_mentions(refusal(BOLTZ.model, weights=file), "weights.npz", "whole")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\x93NUMPY\x01\x00", "numpy.savez"),
        (b"<!DOCTYPE html><title>Not found</title>", "web page"),
        (gzip.compress(b"PK", mtime=0), "Unpack"),
        (b">query\nMKVLAAGIVG\n", "featurize"),
        (b'{\n  "model_type": "esmfold2"\n}', "name its folder"),
        (b"Some other text", "not a whole"),
    ],
)
def test_what_is_no_checkpoint(content, cause, tmp_path):
    (tmp_path / "model.pt").write_bytes(content)
    assert_mentions(refusal(BOLTZ.model, weights="model.pt"), "model.pt", cause)
