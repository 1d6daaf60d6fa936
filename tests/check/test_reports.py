"""What a user sees: the command, its failures and saved cases, and ops of their own."""

import re
import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import pytest
import torch
from pydantic import Field

from biotorch_assembly import Spec, check_op, register_op, signature
from biotorch_assembly.check import grade, load_case
from biotorch_assembly.check.comparison import gradient_name
from biotorch_assembly.ops.declare.declaration import REGISTERED
from tests.check.versions import CROSS, MSA, RETURN, TEMPLATE, source, version
from tests.cli.conftest import cli  # noqa: F401 (a fixture)
from tests.helpers import EXAMPLES, ROOT, assert_mentions, refusal

VIEW = 'activations["template"]', 'activations["template"].view(-1).view(*usable.shape, -1)'


@pytest.fixture(autouse=True)
def forget_user_code(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    known = set(REGISTERED)
    yield
    for name in set(REGISTERED) - known:
        del REGISTERED[name]


@pytest.fixture
def check(cli):  # noqa: F811
    def check(op, text, *flags, function=None):
        Path("mine.py").write_text(text)
        return cli("check", op, f"mine.py:{function or op}", *flags)

    return check


def test_a_pass_prints_a_line_per_property_and_writes_nothing(check):
    code, printed, error = check(CROSS, source(CROSS), "--only", "masks,strides,indices")
    assert (code, error) == (0, "")
    lines = [line.split()[:2] for line in printed.splitlines()[:3]]
    assert lines == [["ok", "masks"], ["-", "indices"], ["ok", "strides"]]
    assert not Path("runs").exists()


def test_the_printed_lines_repeat_the_smallest_failure(check):
    bug = "+ mean_eps)", "+ 1e-7)"
    code, printed, _ = check(TEMPLATE, source(TEMPLATE, *bug), "--only", "options")
    assert code == 1
    assert "at B=1 T=1 N=1 Ct=1 Cq=1, float64, mode='mean', mean_eps=0.3\n" in printed
    name, index, got, expected = re.search(
        r"(\w+)(\[.*\]): got (\S+), expected (\S+)", printed
    ).groups()
    names = {TEMPLATE: version(TEMPLATE, *bug)}
    exec("\n".join(re.findall(r"^  (\w.*)", printed, re.MULTILINE)), names)
    results = dict(zip(("update", "weights"), names["result"], strict=True))
    assert eval(f"x{index}", {"x": results[name]}).item() == pytest.approx(float(got), 1e-5)
    assert eval(f"x{index}", {"x": names["expected"][name]}).item() == pytest.approx(
        float(expected), 1e-5
    )


def test_shrinking_finds_the_size_at_which_a_bug_begins():
    buggy = version(MSA, "r = a *", "a = a.clone(); a[:, 100:] = 0; r = a *")
    assert " S=101 " in str(grade(MSA, buggy, only=["other_sizes"], gradients=False))


def test_shrinking_does_not_slip_to_another_bug():
    buggy = version(CROSS, RETURN, "return update, weights.squeeze(0)")
    assert_mentions(str(grade(CROSS, buggy, only=["masks"])), "update[", "expected 0", "B=2")


def test_a_saved_case_keeps_its_strides(tmp_path):
    grade(CROSS, version(CROSS, *VIEW), only=["strides"], out=tmp_path)
    case = load_case(tmp_path / "strides.safetensors")
    with pytest.raises(RuntimeError, match="view size"):
        version(CROSS, *VIEW)(case["activations"], case["parameters"], case["masks"])


def test_a_saved_case_holds_the_gradients(tmp_path):
    report = grade(
        CROSS, version(CROSS, "q, k) /", "q, k.detach()) /"), only="gradients", out=tmp_path
    )
    assert "d(update)/d(" in str(report)
    case = load_case(tmp_path / "gradients.safetensors")
    w_k = case["parameters"]["w_k"].requires_grad_()
    update, _ = version(CROSS)(case["activations"], case["parameters"], case["masks"])
    update.backward(case["cotangents"]["update"])
    torch.testing.assert_close(w_k.grad, case["expected"][gradient_name("update", "w_k")])


@pytest.mark.parametrize("statement", ["1 / 0", "raise SystemExit(0)"])
def test_an_exception_fails_a_property_with_the_users_traceback_once(check, statement):
    text = f"def f(*dictionaries):\n    {statement}\n"
    code, printed, error = check(CROSS, text, "--only", "structure,masks", function="f")
    assert (code, error) == (1, "")
    assert (printed.count("FAIL"), printed.count('File "')) == (2, 1)
    assert_mentions(printed, 'File "mine.py", line 2, in f', statement, "the same as structure")


def test_a_side_effect_in_any_case_fails_its_own_property():
    rare = "if not usable.any(): masks['pair_mask'].fill_(True)"
    report = grade(
        CROSS, version(CROSS, RETURN, f"{rare}\n    {RETURN}"), only=["masks", "no_side_effects"]
    )
    assert report.failed == ["no_side_effects"]
    assert_mentions(str(report), "pair_mask[", "changed its argument")


def test_a_missing_refusal_is_a_note():
    report = grade(MSA, version(MSA, "< 1:", "<= 1:"), only=["structure"])
    assert report.notes == ["unlike the op, it raises no ValueError for sequence_dropout=1."]


def test_from_pytest_a_failure_is_an_assertion_with_the_report(tmp_path):
    buggy = version(CROSS, "q, k) /", "q, k.detach()) /")
    with pytest.raises(AssertionError, match="FAIL  gradients"), torch.inference_mode():
        check_op(CROSS, buggy, only=["gradients"], out=tmp_path)
    assert "not an empty folder" in refusal(check_op, CROSS, buggy, out=tmp_path)


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        ("", [CROSS, "mine.py"], "FILE.py:FUNCTION"),
        ("", [CROSS, "min.py:f"], "Did you mean mine.py?"),
        ("def attend(): ...", [CROSS, "mine.py:atend"], "Did you mean attend?"),
        ("f = 1", [CROSS, "mine.py:f"], "not a function"),
        ("import not_installed", [CROSS, "mine.py:f"], 'File "mine.py", line 1'),
        ("def f(:", [CROSS, "mine.py:f"], "SyntaxError"),
        ("def f(): ...", ["transiton", "mine.py:f"], "Did you mean transition?"),
        ("def f(): ...", [CROSS, "mine.py:f", "--only", "mask"], "Did you mean masks?"),
        ("def f(): ...", [CROSS, "mine.py:f", "--only", "indices"], "Nothing was checked"),
    ],
)
def test_a_mistake_gets_a_message(cli, text, arguments, message):  # noqa: F811
    Path("mine.py").write_text(text)
    code, _, error = cli("check", *arguments)
    assert code == 1
    assert message in error


@pytest.mark.parametrize(("divisor", "code"), [("temperature", 0), ("1", 1)])
def test_an_op_that_the_checked_file_registers(check, divisor, code):
    text = (EXAMPLES / "custom_op.py").read_text() + (
        "def mine(activations, parameters, temperature=1.0):\n"
        "    pair = activations['pair'] + activations['pair'].transpose(1, 2)\n"
        f"    return (pair @ parameters['w'] / {divisor}).softmax(-1)\n"
    )
    outcome = check("distogram_head", text, function="mine")
    assert outcome.code == code
    assert ("FAIL  options" in outcome.printed) == bool(code)


class Sign(Enum):
    PLUS = "plus"
    MINUS = "minus"


def test_products_labels_enums_and_options_that_are_required_or_bind_a_size():
    @register_op(
        signature(
            activations={"x": "B*T N C"},
            parameters={"table": "21 K"},
            masks={"keep": "B T"},
            structure={"residue_type": Spec("B N")},
            outputs={"y": "B N K"},
        ),
        sizes={"bins": "K"},
    )
    def embed(
        activations, parameters, masks, structure, sign: Sign, bins: Annotated[int, Field(ge=1)] = 5
    ):
        x = activations["x"].unflatten(0, masks["keep"].shape)
        total = x.where(masks["keep"][..., None, None], 0).sum((1, 3))[..., None]
        rows = torch.nn.functional.embedding(structure["residue_type"], parameters["table"])
        return total * rows / bins * (1 if sign is Sign.PLUS else -1)

    def mine(activations, parameters, masks, structure, sign, bins=5, last=20):
        x = activations["x"].masked_fill(~masks["keep"].reshape(-1, 1, 1), 0)
        total = x.sum(-1).unflatten(0, masks["keep"].shape).sum(1)
        rows = parameters["table"][structure["residue_type"].clamp(max=last)]
        return total[..., None] * rows / {Sign.PLUS: bins, Sign.MINUS: -bins}[sign]

    report = check_op("embed", mine)
    assert [verdict.name for verdict in report.verdicts if not verdict.cases] == ["huge_logits"]
    assert not grade("embed", lambda *held, **o: mine(*held, **o, last=19), only=["float64"])


def test_an_op_without_floats_among_its_arguments():
    @register_op(signature(structure={"kind": Spec("B N", into="4")}, outputs={"hot": "B N 4"}))
    def one_hot(structure):
        return torch.nn.functional.one_hot(structure["kind"], 4).float()

    assert check_op("one_hot", lambda structure: torch.eye(4)[structure["kind"]]).passed


def test_an_op_that_cannot_be_the_reference_is_refused():
    @register_op(signature(activations={"x": "B C"}, outputs={"y": "B C"}))
    def logarithm(activations):
        return activations["x"].log()

    assert "gives NaN" in refusal(grade, "logarithm", lambda activations: activations["x"])


def test_cost_compares_memory_and_results_at_published_sizes(check):
    text = (
        "import torch\nfrom biotorch_assembly import register_op, signature\n"
        "tensors = signature(activations={'x': 'N'}, outputs={'y': 'N'})\n"
        "@register_op(tensors, published={'N': 10**6})\n"
        "def twice(activations): return 2 * activations['x']\n"
        "def wasteful(activations): return activations['x'].repeat(2, 1).sum(0)\n"
        "def short(activations): return 2 * activations['x'] * (len(activations['x']) < 1000)\n"
    )
    code, printed, _ = check("twice", text, "--cost", function="wasteful")
    assert code == 0
    assert re.search(r"N=1000000 +forward +\S+ +\S+ +12.0 +4.0\n.*with backward", printed)
    code, printed, _ = check("twice", text, "--cost", function="short")
    assert (code, printed.count("FAIL")) == (1, 1)


def test_the_test_that_the_docs_show_passes(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    (snippet,) = re.findall(
        r"```py\n(.*?)```", (ROOT / "docs/check.md").read_text("utf-8"), re.DOTALL
    )
    names = {}
    exec(
        snippet.replace("template_pair_attention)", "template_pair_attention, only='masks')"), names
    )
    names["test_template_attention"]()


def test_a_file_within_a_package_imports_as_it_does_there(cli):  # noqa: F811
    files = {
        "__init__.py": "from .blocks.attend import CROSS",
        "scale.py": "POWER = 0.5",
        "blocks/__init__.py": "",
        "blocks/attend.py": "from ..scale import POWER\nfrom port.scale import POWER\nCROSS = 0\n"
        + source(CROSS, "** 0.5", "** POWER"),
    }
    Path("src/port/blocks").mkdir(parents=True)
    for name, text in files.items():
        Path("src/port", name).write_text(text)
    outcome = cli("check", CROSS, f"src/port/blocks/attend.py:{CROSS}", "--only", "float64")
    assert (outcome.code, outcome.error) == (0, "")


def test_a_file_that_stands_alone_needs_nothing_of_its_package(cli):  # noqa: F811
    Path("heavy").mkdir()
    Path("heavy/__init__.py").write_text("import not_installed")
    Path("heavy/attend.py").write_text(source(CROSS))
    assert cli("check", CROSS, f"heavy/attend.py:{CROSS}", "--only", "structure").code == 0
