"""A training checkpoint may hold its model several times, such as raw and averaged."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from biotorch_assembly.files.checkpoints.names import dotted, unwrapped
from biotorch_assembly.files.tensors import Header

# Where training code keeps the model, in order of preference.
USUAL_KEYS = ("state_dict", "model_state_dict", "module", "model", "ema.params")


def set_keys(headers: Mapping[str, Header]) -> list[str]:
    """The keys that each hold the model, if there are several."""
    # The ends of names, since a copy may have been wrapped once more, as in `ema.module`.
    tensors: dict[str, set[tuple[object, ...]]] = defaultdict(set)
    for name, header in headers.items():
        key = next(
            (key for key in USUAL_KEYS if name.startswith(f"{key}.")), name.partition(".")[0]
        )
        if name != key:
            tensors[key].add((name.rpartition(".")[2], header.shape))

    def is_copy(key: str, model: str) -> bool:
        """An average may cover only the part that was trained."""
        shared = tensors[key] & tensors[model]
        return 2 * len(shared) > min(len(tensors[key]), len(tensors[model]))

    usual = [key for key in USUAL_KEYS if key in tensors]
    sets = [key for key in dict.fromkeys([*usual, *tensors]) if usual and is_copy(key, usual[0])]
    return sets if len(sets) > 1 else []


def named_set(typed: str, sets: Collection[str]) -> tuple[str, str] | None:
    """The set that a prefix starts with, and the rest of the prefix."""
    typed = dotted(typed)
    for key in sets:
        if typed.startswith(f"{key}."):
            return key, typed.removeprefix(f"{key}.")[:-1]
    # `ema` stands for `ema.params`.
    top, _, rest = typed.partition(".")
    return next(((key, rest[:-1]) for key in sets if key.startswith(f"{top}.")), None)


def within_set(headers: Mapping[str, Header], key: str) -> dict[str, Header]:
    """One set's tensors. `module` is what torch's DistributedDataParallel and AveragedModel add."""
    return unwrapped(headers, [f"{key}.module", key])
