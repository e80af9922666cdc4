"""Compares a target with the interpreter, and shrinks a graph on which they differ.

A graph's comments give its calls (`# call M=133`), the outputs that need not be exact (`# db y=100`),
and any flags that make it train (`# flags --train`).
"""

import re

import tensors
from harness import Model, attempt, output_gradients, random_inputs
from resident import ResidentModel


def settings(text, word):
    lines = re.findall(f"^# {word}\\b(.*)", text, re.MULTILINE)
    return [{name: int(value) for name, value in re.findall(r"([\w.]+)=(\d+)", line)} for line in lines]


def compare(source, target, folder, flags=(), spoil=None):
    text = source.read_text()
    decibels = {name: least for line in settings(text, "db") for name, least in line.items()}
    meaning = "".join(re.findall("^# flags(.*)", text, re.MULTILINE)).split()
    reference, flags = Model(source, "eval", folder, meaning), [*meaning, *flags]
    model = ResidentModel(source, folder, flags) if target == "resident" else Model(source, target, folder, flags)
    for seed, dimensions in enumerate(settings(text, "call") or [{}]):
        inputs = random_inputs(text, dimensions, seed)
        if meaning:
            inputs |= output_gradients(Model(source, "eval", folder)(inputs), seed)
        if spoil:
            spoil(inputs)
        # Printed again, a gradient is an input, whose last axis cannot be open.
        sizes = [f"-D{name}={size}" for name, size in dimensions.items() if re.search(rf"\[{name}\b|, {name}\b", text)]
        more = [dimensions] if target == "resident" else sizes if meaning and target == "rewritten" else []
        want, got = reference(inputs), model(inputs, *more)
        assert got.keys() == want.keys()
        for name in want:
            rule = {"db": decibels[name]} if name in decibels else {"same": 1}
            tensors.assert_meets(f"{name} at {dimensions}", got[name], want[name], rule)


def simpler(text):
    """Graphs with one output, statement or input fewer. Not all are well typed."""
    outputs = re.search("return (.*)", text)[1].split(", ")
    for name in outputs * (len(outputs) > 1):
        yield re.sub("return .*", f"return {', '.join(other for other in outputs if other != name)}", text)
    for line, name, expression in reversed(re.findall(r"^(  (\w+) = (.*)\n)", text, re.MULTILINE)):
        for operand in dict.fromkeys(re.findall(r"\b(?:in|v)\d+", expression)):
            yield re.sub(rf"\b{name}\b", operand, text.replace(line, ""))
    for declaration in re.findall(r", (?:const )?in\d+: \w+\[.*?\]", text):
        yield text.replace(declaration, "")


def shrink(source, target, folder, flags):
    """Rewrites `source`, which fails, until nothing simpler does."""
    trial = folder / "trial.ir"

    def fails(text):
        trial.write_text(text)
        if attempt(trial, "-O0", "--emit=ir").returncode == 1:
            return False
        try:
            compare(trial, target, folder, flags)
        except AssertionError:
            return True
        return False

    while smaller := next(filter(fails, simpler(source.read_text())), None):
        source.write_text(smaller)
