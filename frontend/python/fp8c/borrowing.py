"""Finds the modules whose weights other code uses too. That code stays wide, and would read FP8 codes unscaled."""

import collections
import dis
import functools
import inspect
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from torch import nn

UNCALLED = "its weight is read directly, and it is never called"
_HARMLESS = "device", "shape", "size", "is_cuda", "requires_grad"
_FOREIGN_PACKAGES = {"torch", "fp8c", *sys.stdlib_module_names}


class _Chain(NamedTuple):
    """Attributes that are read one from the other, as in layer.mixer.dt_proj."""

    names: list[str]
    is_of_self: bool
    is_called: bool


def _definitions(kind: type[nn.Module], name: str) -> Iterator[FunctionType]:
    """Of a method or a property. One that uses super() may lead to the next."""
    for base in kind.__mro__:
        if name in vars(base):
            member = vars(base)[name]
            function = member.fget if isinstance(member, property) else getattr(member, "__func__", member)
            if not inspect.isfunction(function):
                return
            yield (function := inspect.unwrap(function))
            if "super" not in function.__code__.co_names:
                return


def _free_functions(names: Sequence[str], scope: Mapping[str, Any]) -> Iterator[FunctionType]:
    """Those that are named, as `helper` or as `tools.helper`. PyTorch's and Python's take weights, not modules."""
    scopes = [scope, *(vars(scope[name]) for name in names if inspect.ismodule(scope.get(name)))]
    for named in (each.get(name) for each in scopes for name in names):
        function = inspect.unwrap(named) if inspect.isfunction(named) else None
        if inspect.isfunction(function) and str(function.__module__).partition(".")[0] not in _FOREIGN_PACKAGES:
            yield function


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        yield from _code_within(each) if isinstance(each, CodeType) else ()


def _code_under_forward(kind: type[nn.Module]) -> list[CodeType]:
    """Of forward, of the methods and functions that it names, directly or not, and of the comprehensions in those."""
    found: dict[FunctionType, list[CodeType]] = {}
    pending = list(_definitions(kind, "forward"))
    while pending:
        if (function := pending.pop()) not in found:
            found[function] = list(_code_within(function.__code__))
            names = [name for code in found[function] for name in code.co_names]
            pending += [each for name in names for each in _definitions(kind, name)]
            pending += _free_functions(names, function.__globals__)
    return [code for codes in found.values() for code in codes]


def _loads_a_method(load: dis.Instruction) -> bool:
    """Python 3.11 has an instruction for that, and later ones a flag, which shows in its text."""
    return load.opname == "LOAD_METHOD" or "NULL" in load.argrepr


def _chains_in(code: CodeType) -> Iterator[_Chain]:
    owner: Any = None
    loads: list[dis.Instruction] = []
    for each in dis.get_instructions(code):
        if each.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            loads.append(each)
        elif each.opname != "EXTENDED_ARG":
            if loads:
                yield _Chain([load.argval for load in loads], owner == "self", _loads_a_method(loads[-1]))
            # One instruction may load two variables.
            owner, loads = each.argval[-1] if isinstance(each.argval, tuple) and each.argval else each.argval, []


@functools.cache
def _chains(kind: type[nn.Module]) -> list[_Chain]:
    # The fast path that reads the weights of PyTorch's encoder is switched off.
    if issubclass(kind, nn.TransformerEncoder | nn.TransformerEncoderLayer):
        return []
    return [chain for code in _code_under_forward(kind) for chain in _chains_in(code)]


def _modules_at(module: nn.Module, paths: list[list[str]]) -> list[nn.Module]:
    ends = tuple(".".join(["", *path]) for path in paths if path)
    return [inner for name, inner in module.named_modules() if f".{name}".endswith(ends)] if ends else []


def _weight_reads(module: nn.Module) -> list[_Chain]:
    """Each chain as far as the owner of the weight."""
    kind: Any = type(module)
    return [
        chain._replace(names=chain.names[: chain.names.index("weight")])
        for chain in _chains(kind)
        if "weight" in chain.names and chain.names[-1] not in _HARMLESS
    ]


def _read_by(module: nn.Module) -> list[nn.Module]:
    """A weight that is read through a variable may be that of any child which is handed on, alone or in a list."""
    kind: Any = type(module)
    reads = _weight_reads(module)
    found = _modules_at(module, [read.names for read in reads])
    if any(not read.names and not read.is_of_self for read in reads):
        # PEFT's layers read their adapters' weights, and only call base_layer.
        handed_on = [each.names for each in _chains(kind) if not each.is_called and each.names[-1] != "base_layer"]
        for child in _modules_at(module, handed_on):
            found += child.children() if isinstance(child, nn.ModuleList | nn.ModuleDict | nn.Sequential) else [child]
    return found


def borrowed_weights(model: nn.Module) -> dict[nn.Module, str]:
    """By module, the reason why its weight must stay wide."""
    reasons = {}
    owners = collections.Counter(id(weight) for each in model.modules() for weight in each.parameters(recurse=False))
    for module in model.modules():
        if any(owners[id(weight)] > 1 and weight.dim() > 1 for weight in module.parameters(recurse=False)):
            reasons[module] = "its weight is tied to another module's"
        reasons |= dict.fromkeys(_read_by(module), f"{type(module).__name__} reads its weight directly")
    return reasons


def uncalled_modules(model: nn.Module) -> set[nn.Module]:
    """Those whose parent reads their weight, and which no code around them names otherwise."""
    read: set[nn.Module] = set()
    named: set[nn.Module] = set()
    for module in model.modules():
        kind: Any = type(module)
        read |= {*_modules_at(module, [each.names for each in _weight_reads(module)])} & {*module.children()}
        named.update(_modules_at(module, [chain.names[-1:] for chain in _chains(kind)]))
    return read - named
