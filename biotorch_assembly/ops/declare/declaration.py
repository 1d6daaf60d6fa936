"""One declaration per op, from which validation, planning and the reference all derive."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce, wraps
from operator import or_
from typing import Any

import torch
from pydantic import BaseModel, ConfigDict, ValidationError, create_model

from biotorch_assembly.compute.modes import without_autocast
from biotorch_assembly.errors import AssemblyError, prefixed
from biotorch_assembly.ops.declare.signature import ARGUMENT_KINDS, Options, Signature, Tensors
from biotorch_assembly.ops.declare.validation import check_tensors

REGISTERED: dict[str, Op] = {}
RUN_ARGUMENTS = {"round": int, "generator": torch.Generator}
"""What a pipeline gives to a function that has an argument of this name and annotation."""


@dataclass(eq=False)
class Op:
    """A registered op. `register_op` describes the fields."""

    function: Callable[..., Any]
    common: Signature
    when: Mapping[tuple[str, object], Signature]
    sizes: Mapping[str, str]
    even: Mapping[str, str]
    source: str
    with_extras: Callable[..., Tensors] | None
    check_options: Callable[[Options], None]
    published: Mapping[str, int]
    logits: Collection[str] | None
    arguments: list[str] = field(init=False)
    """The function's dictionaries of tensors."""
    takes: frozenset[str] = field(init=False)
    """Which of `round` and `generator` the function has. They are not options."""

    def __post_init__(self) -> None:
        # Whatever a call reads is a plain attribute: torch.compile cannot trace a cached property.
        given = inspect.signature(self.function).parameters
        self.is_built_in = self.function.__module__.startswith("biotorch_assembly.ops.")
        self.arguments = [name for name in given if name in ARGUMENT_KINDS]
        self.takes = frozenset(
            name
            for name, annotation in RUN_ARGUMENTS.items()
            if name in given and self.python_signature.parameters[name].annotation is annotation
        )
        self._names = list(given)
        self._defaults = {n: p.default for n, p in given.items() if p.default is not p.empty}
        self._signatures: dict[tuple[tuple[str, object], ...], Signature] = {}

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def summary(self) -> str:
        return (inspect.getdoc(self.function) or "").partition("\n")[0]

    @cached_property
    def python_signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @cached_property
    def option_fields(self) -> dict[str, Any]:
        """Every other argument is an option: its annotation and default, as pydantic takes them."""
        return {
            name: (option.annotation, ... if option.default is option.empty else option.default)
            for name, option in self.python_signature.parameters.items()
            if name not in ARGUMENT_KINDS and name not in self.takes
        }

    @cached_property
    def options_model(self) -> type[BaseModel]:
        config = ConfigDict(allow_inf_nan=False)
        return create_model(self.name, __config__=config, **self.option_fields)

    @cached_property
    def options_schema(self) -> dict[str, Any]:
        return self.options_model.model_json_schema()

    @cached_property
    def any_mode(self) -> Signature:
        """The tensors of all modes together."""
        return reduce(or_, self.when.values(), self.common)

    @cached_property
    def dropout_rates(self) -> set[str]:
        """The options that belong to a training run rather than to the model."""
        return {spec.dropout for spec in self.any_mode.inputs.values() if spec.dropout}

    def signature(self, options: Options) -> Signature:
        """The tensors that these options call for."""
        chosen = tuple(key for key in self.when if options[key[0]] == key[1])
        if not torch.compiler.is_compiling() and chosen in self._signatures:
            return self._signatures[chosen]
        signature = self.common
        for key in chosen:
            signature = signature | self.when[key]
        if not torch.compiler.is_compiling():
            self._signatures[chosen] = signature
        return signature

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        """A call's arguments by name. The usual call spares `inspect`, which is slow."""
        by_position = dict(zip(self._names, args, strict=False))
        if torch.compiler.is_compiling() or (
            len(args) == len(self.arguments)
            and list(by_position) == self.arguments
            and kwargs.keys() <= self.option_fields.keys()
        ):
            return {**by_position, **kwargs}
        return self.python_signature.bind(*args, **kwargs).arguments

    def call(self, arguments: Mapping[str, Any], *, extras: bool = False) -> Any:
        """Validate the dictionaries and options in `arguments`, then run the maths.

        Nothing is validated while torch compiles or exports, since it cannot trace the checks.
        """
        tensors = {name: arguments[name] for name in self.arguments}
        if torch.compiler.is_compiling():
            given = {**self._defaults, **arguments}
            options: Options = {n: given[n] for n in self._names if n in given and n not in tensors}
            signature = self.signature(options)
        else:
            with prefixed(self.name):
                options = self._checked_options(arguments)
                self.check_options(options)
                signature = self.signature(options)
                check_tensors(signature, self.even, tensors)
            options = {**options, **{n: arguments[n] for n in self.takes if n in arguments}}
        if "parameters" in tensors and self.is_built_in:
            # Ours look up an optional bias by its name, so another mode's must not be there.
            held = tensors["parameters"]
            tensors["parameters"] = {name: held[name] for name in signature.held_by("parameters")}
        function = self.with_extras if extras and self.with_extras else self.function
        with without_autocast(_device(signature, tensors)):
            return function(**tensors, **options)

    def run(self, tensors: Tensors, options: Options, wanted: Collection[str]) -> Tensors:
        """Results by name from tensors by name. Extras are computed only if `wanted`.

        `options` also holds the `round` and the `generator`, for an op that `takes` them.
        """
        signature = self.signature(options)
        arguments = {
            argument: {name: tensors[name] for name in signature.held_by(argument)}
            for argument in self.arguments
        }
        extras = any(
            name in wanted and (name in signature.extras or spec.softmax is not None)
            for name, spec in signature.results.items()
        )
        result = self.call({**arguments, **options}, extras=extras)
        if isinstance(result, Mapping):
            return result
        ordered = result if isinstance(result, tuple | list) else [result]
        if len(ordered) != len(signature.outputs):
            raise AssemblyError(
                f"{self.name} declares {len(signature.outputs)} outputs "
                f"({', '.join(signature.outputs)}), but returned {len(ordered)}."
            )
        return dict(zip(signature.outputs, ordered, strict=True))

    def _checked_options(self, arguments: Mapping[str, Any]) -> Options:
        try:
            return vars(self.options_model.model_validate(arguments))
        except ValidationError as error:
            problems = (f"{e['loc'][0]}={e['input']!r}: {e['msg']}." for e in error.errors())
            raise AssemblyError(" ".join(problems)) from None


def _device(signature: Signature, tensors: Mapping[str, Tensors]) -> torch.device:
    for name, spec in signature.inputs.items():
        if name in tensors[spec.argument]:
            return tensors[spec.argument][name].device
    return torch.device("cpu")


def register_op[**Arguments, Result](
    common: Signature,
    *,
    when: Mapping[tuple[str, object], Signature] | None = None,
    sizes: Mapping[str, str] | None = None,
    even: Mapping[str, str] | None = None,
    source: str = "",
    with_extras: Callable[..., Tensors] | None = None,
    check_options: Callable[[Options], None] = lambda options: None,
    published: Mapping[str, int] | None = None,
    logits: Collection[str] | None = None,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Register a function as an op under its own name, and validate every call of it.

    The function takes some of `activations`, `parameters`, `masks` and `structure`, then annotated
    options. It returns a tensor, a tuple in the order of `outputs`, or a dict. If it has the
    arguments `round: int` or `generator: torch.Generator`, a pipeline supplies them.

    Args:
        common: The tensors that every mode has.
        when: Further tensors by `(option, value)`.
        sizes: The names by which configs declare axes, such as `{"heads": "H"}`. An option of the
            same name receives that size.
        even: Axes that must be even, each with the reason.
        source: Where the maths was published.
        with_extras: Takes the same arguments and returns the outputs and extras by name. A
            pipeline calls it if it needs an extra or attention weights, which must then be the
            tensors from which the other results are computed.
        check_options: Raises `AssemblyError` for options that are wrong only in combination.
        published: By axis, the published widths and typical lengths, for `check`.
        logits: The tensors that scale the logits of a softmax, for `check`. If None, it tries
            every tensor that saturates the results, gates included.
    """

    def register(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        op = Op(
            function,
            common,
            when or {},
            sizes or {},
            even or {},
            source,
            with_extras,
            check_options,
            published or {},
            logits,
        )
        earlier = REGISTERED.get(op.name)
        # The same module may define an op again, as a notebook cell does.
        if earlier and earlier.function.__module__ != function.__module__:
            raise AssemblyError(f"{earlier.function.__module__} already has an op named {op.name}.")
        REGISTERED[op.name] = op

        @wraps(function)
        def validated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            return op.call(op.bind(args, kwargs))

        return validated

    return register
