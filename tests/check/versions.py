"""Plain versions of the primitives, with lines changed."""

from pathlib import Path

from tests.helpers import EXAMPLES

CROSS, TEMPLATE = "template_pair_cross_attention", "template_pair_attention"
MSA, DECODER = "sequence_weighted_msa_attention", "esmfold2_atom_attention_decoder"
FILL = "logits.masked_fill(~keep, torch.finfo(q.dtype).min)"
RETURN = "return torch.where(occupied, update, 0), weights"


def source(op, *changes):
    """The text of a file with the op's function, in which each `old, new` is replaced."""
    if op in (CROSS, TEMPLATE):
        text = (EXAMPLES / "my_version.py").read_text() + f"{CROSS} = {TEMPLATE}\n"
    else:
        text = Path(__file__).with_name("plain.py").read_text()
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in text, old
        text = text.replace(old, new)
    return text


def version(op, *changes):
    names = {"memory": {}}
    exec(source(op, *changes), names)
    return names[op]
