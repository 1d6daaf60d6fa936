"""The report shows the true tensors, whatever the run kept."""

import base64
import io
import json
import re
from pathlib import Path

import numpy
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from biotorch_assembly import assemble
from biotorch_assembly.assembly.config.reader import load_config
from biotorch_assembly.assembly.plan import plan_run
from biotorch_assembly.experiments.run import loaded
from biotorch_assembly.files.shipped import pipeline_configs
from tests.cli.test_runs import TEMPLATE
from tests.experiments.conftest import OWN
from tests.helpers import assert_identical, assert_mentions

RANDOM = ["inputs=random", "weights=random"]


def page(cli, folder):
    assert cli("report", folder).code == 0
    return Path(folder, "report.html").read_text(encoding="utf-8")


def views(folder):
    return load_file(f"{folder}/views.safetensors")


@pytest.mark.parametrize("name", pipeline_configs())
def test_taking_views_changes_no_bit(run, name):
    plan = plan_run(load_config(name))
    with loaded(plan) as tensors:
        assert_identical(run(f"pipeline={name}").outputs, plan.execute(*tensors, seed=0))


def test_each_panel_shows_its_own_template_and_head(cli, run):
    run(TEMPLATE, "outputs=update", "out=a")
    update, weights = (run(TEMPLATE).outputs[name][0] for name in ("update", "weights"))
    torch.testing.assert_close(views("a")["update"][0, 0], update.square().mean(-1).sqrt())
    image = re.search(r'base64,([^"]+)" alt="[^"]*template 2 · head 1"', page(cli, "a"))[1]
    shades = numpy.array(Image.open(io.BytesIO(base64.b64decode(image))))
    expected = 63 * (weights[:, :, 1, 2] / weights.max()).sqrt()
    assert (torch.tensor(shades) - expected).abs().max() <= 0.5001


def test_msa_views_are_the_last_rounds(cli, run):
    run("pipeline=msa_to_pair", "out=a")
    names = [f"2.msa_attention.{name}" for name in ("sequence_weights", "attention")]
    kept = run("pipeline=msa_to_pair", f"outputs=[{','.join(names)}]").outputs
    for name in names:
        assert_identical(views("a")[name], kept[name].permute(0, 3, 1, 2))
    assert_mentions(page(cli, "a"), "MSA sequence weights", "× 3", "[1, 6, 12, 24]", "Pair update")


def test_atom_windows_place_each_slot_at_its_keys_offset(run):
    op = "op=esmfold2_atom_attention_decoder"
    _, manifest, _ = result = run(op, "out=a")
    key_index = assemble(op[3:], weights="random").load_inputs()["key_index"][0]
    start = manifest["views"]["attention"]["axes"][3]["start"]
    attention = result.outputs["attention"][0]
    expected = torch.zeros_like(views("a")["attention"][0])
    for head, atom, slot in attention.nonzero().tolist():
        expected[head, atom, key_index[atom, slot] - atom - start] += attention[head, atom, slot]
    torch.testing.assert_close(views("a")["attention"][0], expected)


@pytest.mark.parametrize(("node", "shared"), [("starting", 0), ("ending", 1)])
def test_triangle_attention_is_renormalised_over_the_sampled_residues(run, node, shared):
    arguments = ["op=triangle_attention", f"node={node}", "residues=40"]
    run(*arguments, "out=a")
    few = run(*arguments, "outputs=attention").outputs["attention"][0, ::2, ::2, :, ::2]
    expected = (few / few.sum(-1, keepdim=True)).mean(shared).movedim(1, 0)
    torch.testing.assert_close(views("a")["attention"][0], expected)


def test_names_label_the_axes_as_text_and_outlive_their_file(cli, own_files):
    names = {"residues": [f"<i>{n}" for n in range(12)], "templates": ['"><script>', *"bcd"]}
    save_file(load_file("x"), "x", {"biotorch_assembly.names": json.dumps(names)})
    cli(*OWN, "bundle=true", "description='</pre><script>'", "out=a")
    Path("x").unlink()
    cli("config=a/bundle/config.json", "out=b")
    for text in (page(cli, "a"), page(cli, "b")):
        assert_mentions(text, "&lt;i&gt;10", "&#34;&gt;&lt;script&gt; · head 3")
        assert not re.search('<script|<i>|src="(?!data:)|href=', text)


@pytest.mark.parametrize("stored", ['{"residues": ["A1"]}', "[", "[1]", '{"templates": 3}'])
def test_names_that_do_not_fit_are_left_out(cli, own_files, stored):
    save_file(load_file("x"), "x", {"biotorch_assembly.names": stored})
    cli(*OWN, "out=a")
    text = page(cli, "a")
    assert ("template 3 · head 0" in text, ">A1<" in text) == (True, False)


def test_a_thousand_residues_make_a_small_page(cli):
    sizes = ["residues=1000", "channels=2", "template_channels=2", "head_dim=2", "value_dim=2"]
    cli(TEMPLATE, *RANDOM, *sizes, "templates=2", "heads=2", "outputs=update", "out=a")
    text = page(cli, "a")
    assert (len(text) < 300_000, "one in 8 of 1000 residues" in text) == (True, True)


def test_a_sweeps_page_has_curves_failures_and_text_labels(cli, own_files):
    Path("x").rename("$a_$ <b>蛋")
    cli(
        "-m", TEMPLATE, "weights=w", "inputs=$a_$ <b>蛋,gone", "description='$a_$ <b>蛋',b", "out=s"
    )
    text = page(cli, "s")
    assert_mentions(
        text, "Metrics against description", "gone does not exist", "Template attention"
    )
    svg = base64.b64decode(re.search(r"svg\+xml;base64,([^\"]+)", text)[1]).decode()
    assert_mentions(svg, "update.distance", "weights.entropy", "seconds", "$a_$ &lt;b&gt;蛋")
    assert "<b>蛋" not in text
