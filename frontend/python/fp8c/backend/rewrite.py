"""Replaces each region of Dynamo's graph with a call of its compiled form."""

import dataclasses
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fp8c.autograd import run_program
from fp8c.axes import example
from fp8c.backend.effects import may_mutate, narrow_inputs
from fp8c.backend.misses import is_of_experts, other_products, parameters_behind, source_of
from fp8c.backend.naming import module_name, origin_of, weight_name
from fp8c.backend.regions import Region
from fp8c.backend.routers import role_of_node
from fp8c.backend.shaping import draw_mask, shape_input, shape_output
from fp8c.backend.source import Source, write_source
from fp8c.backend.stacked import Stacker
from fp8c.compiler import Program, build
from fp8c.keeping import could_be_kept, keeping_flags
from fp8c.library import Port, open_library
from fp8c.recipes import Choices, Filter
from fp8c.reporting import Report, Taken
from fp8c.roles import FILTERED, KEPT_WIDE, NOT_FROZEN
from fp8c.stacks import warn_if_experts_are_slow
from fp8c.step import training_flags
from fp8c.translate import LINEARS, translate
from fp8c.translation import Translation, Untranslatable, op_name
from fp8c.weights import first_matrix, is_parallel, least_large_size

MODULES_WITH_LINEARS = "multi_head_attention_forward", "_native_multi_head_attention", "_transformer_encoder_layer_fwd"


@dataclasses.dataclass
class Rewriting:
    """What is shared by a graph and its checkpointed subgraphs."""

    choices: Choices
    filter: Filter | None
    keep_wide: frozenset[str]
    is_frozen: bool = False  # The graph has frozen linears, so its wide ones are wide on purpose.
    report: Report = dataclasses.field(default_factory=Report)
    weights: set[int] = dataclasses.field(default_factory=set)  # The places of the inputs that are FP8 weights.
    sizes: list[int] = dataclasses.field(default_factory=list)  # Of the FP8 weights.
    builds: set[tuple[Program, torch.device, tuple[str, ...]]] = dataclasses.field(default_factory=set)


class History(NamedTuple):
    weight: int  # Its place among the outermost graph's inputs.
    name: str
    port: Port


def _forget_size_queries(graph: Graph) -> None:
    """Drops repeated and unused size queries, which would force a region to return a tensor only for its size."""
    known: dict[object, Node] = {}
    for node in graph.nodes:
        if isinstance(size := example(node), torch.SymInt):
            node.replace_all_uses_with(known.setdefault(size.node.expr, node))
    for node in reversed(graph.nodes):
        asks = op_name(node) in ("size", "getitem", "sym_size.int") and isinstance(
            example(node), torch.SymInt | torch.Size | int
        )
        if (asks or node.target is getattr) and node.op != "placeholder" and not node.users:
            graph.erase_node(node)


def _name_of(linear: Node) -> str:
    is_stacked = op_name(linear) == "stacked_linear"
    return module_name(linear) + (f".{weight_name(source_of(linear.all_input_nodes[1]))}" if is_stacked else "")


class GraphRewriter:
    def __init__(self, rewriting: Rewriting, module: GraphModule, inputs: Mapping[Node, int]) -> None:
        """`inputs` maps each placeholder that stands for an input of the outermost graph to that input's index."""
        self.rewriting, self.module, self.graph, self.inputs = rewriting, module, module.graph, dict(inputs)
        self.histories: dict[History, Node] = {}  # The placeholders that it has added, in order.
        self.translations: dict[Node, Translation] = {}
        self.roles: dict[Node, str | None] = {}
        self.refused_stacks: set[int] = set()  # The ids of their examples.

    def _translate(self, node: Node) -> Translation:
        step = translate(node)
        chooses = self.rewriting.filter
        if step.scales:
            return step
        if (
            step.weight
            and chooses
            and not chooses(module_name(node), first_matrix(node.meta.get("fp8c_whole_weight", example(step.weight))))
        ):
            raise Untranslatable(FILTERED)
        if step.weight and (role := self.roles[node]) and role in self.rewriting.keep_wide:
            raise Untranslatable(KEPT_WIDE[role])
        if step.weight and self.rewriting.is_frozen and not chooses:
            raise Untranslatable(NOT_FROZEN)
        return step

    def _takes_stacked(self, node: Node) -> bool:
        self.roles[node] = "experts"
        try:
            self._translate(node)
        except Untranslatable as reason:
            self.rewriting.report.left_linears[_name_of(node)] = str(reason)
            self.refused_stacks.add(id(example(source_of(node.all_input_nodes[1]))))
            return False
        warn_if_experts_are_slow(example(node).device)
        return True

    def _localise(self) -> dict[Node, str]:
        """Gives the linears of DTensors that it cannot take, with the reasons."""
        if not any(is_parallel(example(node)) for node in self.graph.nodes):
            return {}
        from fp8c.backend.sharded import Localiser  # Importing DTensor takes a second.

        done = Localiser(self.graph).run()
        self.inputs |= {local: self.inputs[whole] for local, whole in done.weights.items() if whole in self.inputs}
        return done.refused

    def _placeholder_for(self, history: History) -> Node:
        if history not in self.histories:
            with self.graph.inserting_after(self.graph.find_nodes(op="placeholder")[-1]):
                node = self.histories[history] = self.graph.placeholder(f"fp8c_history_{len(self.histories)}")
            node._dynamo_source = None
            node.meta["tensor_dict"] = {"_dynamo_static_input_type": "unguarded"}  # CUDA graphs must not copy it.
        return self.histories[history]

    def _state_for(self, source: Source, device: torch.device) -> dict[str, History]:
        if not self.rewriting.choices.has_state:
            return {}
        ports = {port.name: port for port in open_library(build(source.program, device, "--train")).state}
        owners = {name: name.split(".", 1) for name in ports}
        return {
            name: History(self.inputs[source.weights[weight]], rest, ports[name]._replace(place=0, name=rest))
            for name, (weight, rest) in owners.items()
        }

    def _call(self, region: Region, source: Source, origin: str) -> dict[Node, Node]:
        """Adds the call after the region's last node, and returns what stands for each of its outputs."""
        graph, last = self.graph, region.steps[-1].node
        device = example(last).device
        state = {name: self._placeholder_for(history) for name, history in self._state_for(source, device).items()}
        # Backward reads the inputs again, so they are cloned if a later op may change one in place.
        protects = any(node > last and may_mutate(node) for node in graph.nodes)
        with graph.inserting_before(last.next):
            arguments = [
                graph.call_method("clone", (node,)) if protects and example(node).dim() >= 2 else node
                for node in region.inputs
            ]
            arguments = [shape_input(graph, region, *each) for each in zip(region.inputs, arguments, strict=True)]
            masks = [draw_mask(graph, region, dropout) for dropout in region.dropouts]
            call = graph.call_function(
                run_program,
                (tuple(source.program), [*arguments, *source.weights.values(), *masks], state),
                {"flattens": True, "origin": origin},
            )
            results = {node: graph.call_function(operator.getitem, (call, i)) for i, node in enumerate(source.results)}
            return {node: shape_output(graph, region, node, results[region.origin(node)]) for node in region.outputs}

    def _replace(self, region: Region) -> None:
        for step in region.steps:
            step.guard()
        source = write_source(region, self.rewriting.choices, self.inputs.__contains__)
        kept = [name for name, node in source.weights.items() if could_be_kept(example(node))]
        source = source._replace(program=source.program._replace(flags=source.program.flags + keeping_flags(kept)))
        early_users = region.early_users()
        origin = origin_of(region, source).encoded() if self.rewriting.choices.needs_origins else ""
        self._record(region, source)
        stand_ins = self._call(region, source, origin)
        for node in reversed(early_users):
            max(stand_ins.values()).append(node)
        for node, stand_in in stand_ins.items():
            stand_in.meta = dict(node.meta)
            users = [user for user in node.users if user not in region.members]
            for user in users:
                user.replace_input_with(node, stand_in)
            self.translations.update({user: self._translate(user) for user in users if user in self.translations})
        for step in reversed(region.steps):
            self.graph.erase_node(step.node)
            del self.translations[step.node]

    def _record(self, region: Region, source: Source) -> None:
        weights, rewriting = list(source.weights.values()), self.rewriting
        rewriting.weights.update(self.inputs[node] for node in parameters_behind(weights) if node in self.inputs)
        rewriting.sizes += [int(example(node).numel()) for node in weights]
        ops = [op_name(step.node) for step in region.steps]
        rewriting.report.taken.append(
            Taken([_name_of(step.node) for step in region.linears], ops, source.program.source)
        )
        trains = any(example(node).requires_grad for node in region.outputs)
        named = zip(source.program.inputs, region.inputs + weights, strict=False)  # Masks have no gradient.
        differentiated = tuple(name for name, node in named if trains and example(node).requires_grad)
        flags = training_flags(source.program, differentiated, rewriting.choices.has_state)
        rewriting.builds.add((source.program, example(weights[0]).device, flags))

    def _enter_checkpoint(self, node: Node) -> None:
        body_attribute: Any = node.args[0]
        body = self.module.get_submodule(body_attribute.target)
        assert isinstance(body, GraphModule)
        passed = zip(body.graph.find_nodes(op="placeholder"), node.args[1:], strict=True)
        inputs = {
            inner: self.inputs[outer] for inner, outer in passed if isinstance(outer, Node) and outer in self.inputs
        }
        histories = GraphRewriter(self.rewriting, body, inputs).rewrite()
        node.args = (*node.args, *map(self._placeholder_for, histories))

    def _note_left(self, node: Node, reason: str) -> None:
        report, name = self.rewriting.report, op_name(node)
        if name in (*LINEARS, *MODULES_WITH_LINEARS):
            report.left_linears[module_name(node)] = reason
        elif isinstance(example(node), torch.Tensor):
            report.left_ops[name, reason] += 1

    def rewrite(self) -> list[History]:
        """Rewrites the graph, and returns the histories that it now takes after its own inputs."""
        _forget_size_queries(self.graph)
        Stacker(self.graph, self._takes_stacked).run()
        unplaceable = self._localise()
        casts = narrow_inputs(self.graph)
        for node in list(self.graph.nodes):
            if node.target is torch.ops.higher_order.tag_activation_checkpoint:
                self._enter_checkpoint(node)
            elif node.op == "get_attr" and op_name(next(iter(node.users), node)) != "tag_activation_checkpoint":
                self._note_hidden_linears(node)
            elif node.op in ("call_function", "call_method") and node not in casts:
                if op_name(node) in LINEARS and isinstance(example(node), torch.Tensor):
                    self.roles.setdefault(node, role_of_node(node))
                try:
                    self.translations[node] = self._translate(node)
                except Untranslatable as reason:
                    self._note_left(node, unplaceable.get(node, str(reason)))
        for node in [node for node, step in self.translations.items() if step.weight and node.users]:
            if node in self.translations:
                self._replace(Region(self.translations, {node}).grown())
        for node in self.translations:
            if node.users:
                self._note_left(node, "no linear would gain from it")
        self._note_other_products()
        self.graph.lint()
        self.module.recompile()
        return list(self.histories)

    def _note_other_products(self) -> None:
        rewriting = self.rewriting
        for node, weight in other_products(self.graph).items():
            role = "experts" if is_of_experts(node, weight) else role_of_node(node)
            is_large = role == "experts" or statically_known_true(weight.numel() >= least_large_size(rewriting.sizes))
            if is_large and id(weight) not in self.refused_stacks:
                reason = KEPT_WIDE[role] if role and role in rewriting.keep_wide else f"{op_name(node)} is no linear"
                rewriting.report.left_linears[module_name(node)] = reason

    def _note_hidden_linears(self, attribute: Node) -> None:
        held = operator.attrgetter(str(attribute.target))(self.module)
        for inner in held.modules() if isinstance(held, GraphModule) else ():
            for node in inner.graph.nodes if isinstance(inner, GraphModule) else ():
                if op_name(node) in LINEARS:
                    self.rewriting.report.left_linears[module_name(node)] = "it is inside a higher-order op"
