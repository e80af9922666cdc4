"""Compares a target with the interpreter, and shrinks a graph on which they differ.

A graph's comments give its calls (`# call M=133`), the results that need not be exact (`# db y=100`),
and any flags that change its meaning (`# flags --train`). State carries over from each call to the next.
"""

import re

import tensors
from harness import Model, attempt, output_gradients, random_inputs, target_flag
from resident import fastest_model


def settings(text, word):
    lines = re.findall(f"^# {word}\\b(.*)", text, re.MULTILINE)
    return [{name: int(value) for name, value in re.findall(r"([\w.]+)=(\d+)", line)} for line in lines]


def own_flags(source):
    return "".join(re.findall("^# flags(.*)", source.read_text(), re.MULTILINE)).split()


def compare(source, target, folder, flags=(), adjust=None, reference="eval"):
    """`adjust` may change each call's random inputs.

    The reference is the interpreter on the source ("eval"), or on what the same passes make of it ("rewritten").
    """
    text = source.read_text()
    decibels = {name: least for line in settings(text, "db") for name, least in line.items()}
    meaning = own_flags(source)
    trains, flags = "--train" in meaning, [*meaning, *flags]
    forward, model = Model(source, "eval", folder), fastest_model(source, target, folder, flags)
    oracle = Model(source, reference, folder, meaning if reference == "eval" else [target_flag(target), *flags])
    for seed, dimensions in enumerate(settings(text, "call") or [{}]):
        inputs = random_inputs(text, dimensions, seed)
        if adjust:
            adjust(inputs, seed)
        if trains:
            inputs |= output_gradients(forward(inputs), seed)
        # Printed again, a gradient is an input, whose last axis cannot be open.
        sizes = [f"-D{name}={size}" for name, size in dimensions.items() if re.search(rf"\[{name}\b|, {name}\b", text)]
        want, got = (
            each.step(inputs, *sizes * (trains and kind == "rewritten"))
            for each, kind in ((oracle, reference), (model, target))
        )
        assert got.keys() == want.keys()
        for name in want:
            rule = {"db": decibels[name]} if name in decibels else {"same": 1}
            tensors.assert_meets(f"{name} at {dimensions}", got[name], want[name], rule)


def simpler(text):
    """Graphs with an earlier output, or with one output, statement or input fewer. Not all are well typed."""
    outputs = re.search("return (.*)", text)[1].split(", ")
    for name in outputs * (len(outputs) > 1):
        yield re.sub("return .*", f"return {', '.join(other for other in outputs if other != name)}", text)
    defined = re.findall(r"^  (\w+) = ", text, re.MULTILINE)
    if len(outputs) == 1 and outputs[0] in defined:  # The fault may show in the state alone.
        for earlier in defined[: defined.index(outputs[0])]:
            yield re.sub("return .*", f"return {earlier}", text)
    for line, name, expression in reversed(re.findall(r"^(  (\w+) = (.*)\n)", text, re.MULTILINE)):
        if expression.startswith("coarse(") and f"linear({name}," in text:
            continue  # Without it, that linear's sums would depend on their order.
        for operand in dict.fromkeys(re.findall(r"\b(?:in|v)\d+", expression)):
            yield re.sub(rf"\b{name}\b", operand, text.replace(line, ""))
    for part in re.findall(r"  update\(.*\n|, (?:const |state )?\w+: \w+\[.*?\]", text):
        yield text.replace(part, "")


def shrink(source, check, failure):
    """Rewrites `source`, on which `check` raised `failure`, until nothing simpler fails in that way."""
    trial = source.with_name("trial.ir")

    def fails(text):
        trial.write_text(text)
        if attempt(trial, "-O0", "--emit=ir").returncode == 1:
            return False
        try:
            check(trial)
        except AssertionError as other:
            return type(other) is type(failure)
        return False

    while smaller := next(filter(fails, simpler(source.read_text())), None):
        source.write_text(smaller)
