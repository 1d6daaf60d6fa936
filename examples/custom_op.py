"""Register an op of your own and use it in a config: `python examples/custom_op.py`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import Field
from torch import Tensor

from biotorch_assembly import assemble, register_op, signature


@register_op(
    signature(
        activations={"pair": "B N N C"},
        parameters={"w": "C K"},
        outputs={"distogram": "B N N K"},
    ),
    sizes={"bins": "K"},
)
def distogram_head(
    activations: Mapping[str, Tensor],
    parameters: Mapping[str, Tensor],
    temperature: Annotated[float, Field(gt=0)] = 1.0,
) -> Tensor:
    """A symmetric distribution over distance bins for each pair."""
    logits = activations["pair"] @ parameters["w"]
    return ((logits + logits.transpose(1, 2)) / temperature).softmax(-1)


if __name__ == "__main__":
    model = assemble(Path(__file__).parent / "custom_op.json")
    print(model(model.load_inputs())["distogram"].shape)
