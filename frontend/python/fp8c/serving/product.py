"""x times a frozen weight: as a call, and as a node that the back end can fuse."""

from collections.abc import Mapping, Sequence

from torch import Tensor
from torch.fx import GraphModule, Node

from fp8c.autograd import Runner, settled_once
from fp8c.compiler import Program
from fp8c.one_linear import computed_type
from fp8c.step import Step
from fp8c.tables import tables
from fp8c.tracing import one_node
from fp8c.translation import Translation, op_name, translates

# Backward transposes the weight itself. A copy that forward saved would double the model's size.
FLAGS = ("--recompute=all",)


@settled_once
def _product(
    inputs: Sequence[Tensor], state: Mapping[str, Tensor], kept: tuple[int, ...], is_static: bool, block: int
) -> Runner:
    x, weight, *_ = inputs
    names = ("input", "weight", "weight_scale", *["input_scale"] * is_static, "bias")[: len(inputs)]
    outputs, features = map(int, weight.shape)
    if not x.dim() or x.shape[-1] != features:
        raise ValueError(f"input must be [..., {features}], not {list(x.shape)}")
    if x.device != weight.device:
        raise ValueError(f"input is on {x.device}, but weight is on {weight.device}")
    computed_in, types = computed_type({"input": x}), tables().type_names
    declarations = [f"input: {types[x.dtype]}[M, {features}]"] + [
        f"{'const ' * name.endswith('scale')}{name}: {types[tensor.dtype]}{[int(size) for size in tensor.shape]}"
        for name, tensor in zip(names[1:], inputs[1:], strict=True)
    ]
    options = "".join(f", {name} = {name}" for name in names[2:])
    product = f"linear(cast(input, {types[computed_in]}), weight{options}, block = {block})"
    source = f"graph frozen({', '.join(declarations)}) {{\n  y = {product}\n  return y\n}}\n"
    program = Program("frozen.ir", source, FLAGS, names)
    return Step(program, inputs, state, flattens=True, shapes=[(*x.shape[:-1], outputs)])


def frozen_linear(
    x: Tensor, weight: Tensor, weight_scale: Tensor, input_scale: Tensor | None, bias: Tensor | None, block: int
) -> Tensor:
    inputs, is_static = [x, weight, weight_scale], input_scale is not None
    if input_scale is not None:
        inputs.append(input_scale)
    if bias is not None:
        inputs.append(bias)
    return _product(inputs, {}, is_static, block)[0]


frozen_linear_node = one_node(frozen_linear)


@translates("frozen_linear")
def _translate(
    t: Translation,
    _process: str,
    x: Node,
    weight: Node,
    weight_scale: Node,
    input_scale: Node | None,
    bias: Node | None,
    block: int,
) -> str:
    t.weight, t.scales = weight, [weight_scale, *filter(None, [input_scale])]
    scales = "weight_scale = {s[0]}" + (", input_scale = {s[1]}" if input_scale else "")
    return f"linear({t.rows(t.matrix(x))}, {{w}}{t.optional(bias=bias)}, {scales}, block = {block})"


def has_frozen_linear(module: GraphModule) -> bool:
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    return any(op_name(node) == "frozen_linear" for graph in graphs for node in graph.nodes)
