"""Each bug is caught by the property that is there for it."""

import pytest

from biotorch_assembly.check import grade, grading
from tests.check.versions import CROSS, DECODER, FILL, MSA, RETURN, TEMPLATE, version

PAYLOAD, PAIRS = 'activations["template"]', 'masks["pair_mask"]'
CLEAN = f"torch.where(usable[..., None], {PAYLOAD}, 0)"
QUERY = 'torch.where(occupied, activations["query"], 0)'
USABLE = "occupied = usable.any(1)"
SOFTMAX = ".softmax(-1) * keep"
R = "r = a *"

# By op and property, each bug's name with its old and new text.
BUGS = {
    (CROSS, "structure"): {
        "wrong order": (RETURN, "return weights, update"),
        "one result": (RETURN, "return update"),
        "wrong dtype": (RETURN, f"{RETURN}.double()"),
    },
    (CROSS, "float64"): {
        "softmax on the wrong axis": (SOFTMAX, ".softmax(-2) * keep"),
        "scale by V": ("/ q.shape[-1]", "/ v.shape[-1]"),
        "heads flattened last": ("->bijhv", "->bijvh"),
        "float32 softmax": (SOFTMAX, ".float().softmax(-1).to(q) * keep"),
    },
    (CROSS, "float32"): {
        "no scale": (" / q.shape[-1] ** 0.5", ""),
        "half precision": ("weights, v)", "weights, v.half().float())"),
    },
    (CROSS, "gradients"): {
        "detached weights": (RETURN, f"{RETURN}.detach()"),
        "detached keys": ("q, k) /", "q, k.detach()) /"),
    },
    (CROSS, "size_one"): {"squeeze": (RETURN, f"{RETURN}.squeeze()")},
    (CROSS, "large"): {
        "rows past 128 dropped": (USABLE, f"usable[:, :, 128:] = False; {USABLE}"),
        "columns past 256 dropped": (USABLE, f"usable[..., 256:] = False; {USABLE}"),
        "templates past 1024 dropped": (USABLE, f"usable[:, 1024:] = False; {USABLE}"),
        "mask ignored past 128": (USABLE, f"usable[:, :, 128:] = True; {USABLE}"),
        "mask ignored past 256": (USABLE, f"usable[:, :, 256:] = True; {USABLE}"),
        "first item past 128": (USABLE, f"usable[1:, :, 128:] = usable[:1, :, 128:]; {USABLE}"),
        "whole tiles": (USABLE, f"usable &= usable.shape[2] % 64 != 0; {USABLE}"),
        "two long axes": (USABLE, f"usable[:, 128:, 128:] = False; {USABLE}"),
        "no gradient past 128": (
            RETURN,
            f"update = torch.cat([update[:, :128], update[:, 128:].detach()], 1); {RETURN}",
        ),
    },
    (CROSS, "other_sizes"): {
        "templates past 32 dropped": (USABLE, f"usable[:, 32:] = False; {USABLE}"),
        "rows past 64 dropped": (USABLE, f"usable[:, :, 64:] = False; {USABLE}"),
        "axis guessed by its size": (
            'parameters["w_out"]',
            '(w.T if len(w := parameters["w_out"]) == w.shape[1] else w)',
        ),
    },
    (CROSS, "masks"): {
        "bias on empty pairs": (RETURN, "return update, weights"),
        "pair mask ignored": (f" & {PAIRS}[:, None]", ""),
        "pair mask transposed": (PAIRS, f"{PAIRS}.mT"),
        "first item's mask": (PAIRS, f"{PAIRS}[:1]"),
        "uniform on empty pairs": (SOFTMAX, ".softmax(-1)"),
        "NaN on empty pairs": ("torch.finfo(q.dtype).min", "-torch.inf"),
    },
    (CROSS, "excluded_payloads"): {
        "masking by product": (CLEAN, f"usable[..., None] * {PAYLOAD}"),
        "only NaN cleaned": (CLEAN, f"usable[..., None] * {PAYLOAD}.nan_to_num(0, torch.inf)"),
        "query reaches a gradient": (QUERY, 'activations["query"]'),
        "query cleaned by pair mask": (QUERY, QUERY.replace("occupied", f"{PAIRS}[..., None]")),
    },
    (CROSS, "exact_zeros"): {"almost zero": (SOFTMAX, f"{SOFTMAX} + 1e-30")},
    (CROSS, "huge_logits"): {
        "additive -1e4": (FILL, "(logits - 1e4 * ~keep)"),
        "additive -1e9": (FILL, "(logits - 1e9 * ~keep)"),
        "fill of -1e12": ("torch.finfo(q.dtype).min", "-1e12"),
        "clamped logits": (FILL, FILL.replace("logits", "logits.clamp(-5e3, 5e3)")),
    },
    (CROSS, "strides"): {"view": (PAYLOAD, f"{PAYLOAD}.view(-1).view(*usable.shape, -1)")},
    (CROSS, "no_side_effects"): {
        "mask changed": (f" & {PAIRS}[:, None]", f".logical_and_({PAIRS}[:, None])"),
        "dictionary changed": ('activations["query"]', 'activations.pop("query")'),
        "random state": (USABLE, f"torch.rand(1); {USABLE}"),
        "grad set": (USABLE, f'w = parameters["w_q"]; w.grad = w.detach() * 1; {USABLE}'),
        "requires_grad set": ('["w_q"]', '["w_q"].requires_grad_()'),
        "cache by identity": (
            'parameters["w_q"]',
            '(w if (w := parameters["w_q"]).requires_grad else memory.setdefault(w, w.clone()))',
        ),
        "reused buffer": (
            RETURN,
            f"{RETURN} if q.requires_grad else memory.setdefault(q.dtype, weights).copy_(weights)",
        ),
    },
    (TEMPLATE, "structure"): {
        "wrong default mode": ('str = "attention"', 'str = "mean"'),
        "mean needs a query": (USABLE, f'activations["query"]; {USABLE}'),
    },
    (TEMPLATE, "float64"): {
        "mean_eps left out": ("+ mean_eps)", ")"),
        "wrong default": ("= 1e-7", "= 1e-8"),
        "relu before the mean": ("weights, template)", "weights, template.relu())"),
        "float32 divisor": ("+ mean_eps)", "+ mean_eps).float()"),
    },
    (TEMPLATE, "gradients"): {"detached bias": ('["b_mean"]', '["b_mean"].detach()')},
    (TEMPLATE, "options"): {
        "mean_eps ignored": ("+ mean_eps)", "+ 1e-7)"),
        "mean_eps or default": ("+ mean_eps)", "+ (mean_eps or 1e-7))"),
        "0/0": (".clamp(min=1)", ""),
    },
    (TEMPLATE, "masks"): {
        "divided by T": ("present.sum(1, keepdim=True).clamp(min=1)", "present.shape[1]")
    },
    (MSA, "float64"): {
        "eps outside the root": (" + eps).sqrt()", ").sqrt().add(eps)"),
        "wrong default eps": ("eps=1e-5, sequence", "eps=1e-6, sequence"),
        "softmax over i": ("+ beta).softmax(2)", "+ beta).softmax(1)"),
        "bias transposed": ("+ beta)", "+ beta.transpose(1, 2))"),
        "bias scaled": ("tied / root + beta", "(tied + beta) / root"),
        "last row as target": ("x[:, :1]", "x[:, -1:]"),
        "first item's target": ("x[:, :1]", "x[:1, :1]"),
    },
    (MSA, "float32"): {
        "sample variance": ("centred.square().mean(-1, keepdim=True)", "x.var(-1, keepdim=True)")
    },
    (MSA, "gradients"): {
        "detached sequence weights": (R, "r = a.detach() *"),
        "detached for frozen inputs": (R, "r = (a if t.features.requires_grad else a.detach()) *"),
        "wrong only in inference": (R, "r = (a if a.requires_grad else a / 2) *"),
    },
    (MSA, "options"): {
        "dropout ignored": (" / (1 - sequence_dropout)", ""),
        "dropout capped": ("/ (1 - sequence_dropout)", "/ max(1 - sequence_dropout, 0.01)"),
        "eps floored": (" + eps).sqrt()", " + max(eps, 1e-6)).sqrt()"),
        "one eps fixed": ("t.bias_norm_bias, eps)", "t.bias_norm_bias, 1e-5)"),
    },
    (MSA, "other_sizes"): {"deep MSA cut": (R, f"a = a.clone(); a[:, 256:] = 0; {R}")},
    (MSA, "magnitudes"): {"clamped": ("norm(t.features,", "norm(t.features.clamp(-20, 20),")},
    (MSA, "masks"): {
        "renormalised dropout": (R, f"a = a / ((a * t.sequence_keep).sum(1, True) + 1e-30); {R}"),
        "mask only under dropout": (
            "t.sequence_keep",
            "(t.sequence_keep | (not sequence_dropout))",
        ),
    },
    (MSA, "huge_logits"): {
        "unstable softmax": ("root).softmax(1)", "root).exp(); a = a / a.sum(1, keepdim=True)"),
        "NaN gradient under saturation": (R, "r = a.log().exp() *"),
    },
    (DECODER, "structure"): {"misnamed key": ('"position_update"', '"positions"')},
    (DECODER, "float64"): {
        "sigmoid on a gate": ("x + gate1 *", "x + gate1.sigmoid() *"),
        "interleaved rotary": (
            "torch.cat([-high, low], -1)",
            "torch.stack([-u[..., 1::2], u[..., ::2]], -1).flatten(-2)",
        ),
        "first item's tokens": ("w_token)[item, owner]", "w_token)[0 * item, owner]"),
        "eps of the head norm": ("+ eps).rsqrt()", "+ (1e-6 if x.ndim == 4 else eps)).rsqrt()"),
    },
    (DECODER, "gradients"): {"detached rotary": ("t.rope_sin", "t.rope_sin.detach()")},
    (DECODER, "options"): {
        "radius off by one": ("<= radius", "< radius"),
        "radius 0 is no limit": ("radius >= 0", "radius > 0"),
        "only -1 is no limit": ("radius >= 0", "radius != -1"),
        "radius dropped if the slots seem within it": (
            "radius >= 0",
            "0 <= radius < key.shape[-1]",
        ),
        "radius capped": ("<= radius", "<= min(radius, 64)"),
        "one-sided radius": ("[:, None]).abs()", "[:, None])"),
    },
    (DECODER, "other_sizes"): {"wrong default radius": ("radius=-1", "radius=64")},
    (DECODER, "masks"): {
        "token mask ignored": (" & t.token_valid[item, owner]", ""),
        "window mask ignored": (" & t.window_mask", ""),
        "unusable keys": ("& usable[slots]", "& t.valid[slots]"),
        "atom without slots zeroed": ("z = rms(x)", "usable = allowed.any(-1); z = rms(x)"),
        "readout bias on unusable atoms": ("moved = at_usable(", "moved = ("),
    },
    (DECODER, "excluded_payloads"): {
        "token reaches a gradient": (
            "(token @",
            "(t.token @",
            "y = rms",
            "x = at_usable(x); y = rms",
        ),
        "rotary cleaned by valid": (
            "at_usable(t.rope_cos)",
            "t.rope_cos.where(t.valid[..., None], 0)",
        ),
    },
    (DECODER, "huge_logits"): {
        "fill of -1e9": ("-torch.inf", "-1e9"),
        "radius by -1e9": (
            "allowed = allowed & near",
            "pass",
            "attention = scores.softmax(-1)",
            "m = (near | (radius < 0))[:, None]; attention = m * (scores - 1e9 * ~m).softmax(-1)",
        ),
    },
    (DECODER, "indices"): {
        "merged repeats": (
            "& usable[slots]",
            "& usable[slots] & ~(key[..., None] == key[..., None, :]).tril(-1).any(-1)",
        ),
        "wrapped key": ("t.key_index", "(t.key_index + atoms * (t.key_index < 0))"),
        "clamped token": (" & (owner == t.atom_to_token)", ""),
        "key at A": ("(key == t.key_index)", "((key == t.key_index) | (t.key_index == atoms))"),
        "int32 indices": ("t.key_index", "t.key_index.int()"),
    },
}
RAISING = {"view", "wrong default mode", "mean needs a query"}


@pytest.mark.parametrize(("op", "name", "bug"), [(*key, bug) for key in BUGS for bug in BUGS[key]])
def test_a_planted_bug_is_caught(op, name, bug, monkeypatch):
    monkeypatch.setattr(grading, "shrink", lambda function, failure: failure)
    (verdict,) = grade(op, version(op, *BUGS[op, name][bug]), only=[name]).verdicts
    assert verdict.failure
    # A slip in planting the bug would raise, and so fail for the wrong reason.
    assert bool(verdict.failure.fault.traceback) == (bug in RAISING), verdict
