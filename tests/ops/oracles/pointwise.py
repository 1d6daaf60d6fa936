from tests.ops.oracles.elementary import grid, normalised

__all__ = ["layer_norm", "linear"]


def linear(t, activation="none", bias=True):
    output = t.input.new_zeros(*t.mask.shape, t.w.shape[1])
    for position in grid(*t.mask.shape):
        if t.mask[position]:
            projected = t.input[position] @ t.w + (t.b if bias else 0)
            output[position] = projected.relu() if activation == "relu" else projected
    return {"output": output}


def layer_norm(t, eps=1e-5):
    output = t.input.new_zeros(t.input.shape)
    for position in grid(*t.mask.shape):
        if t.mask[position]:
            output[position] = normalised(t.input[position], t.norm_scale, t.norm_bias, eps)
    return {"output": output}
