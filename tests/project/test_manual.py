"""The manual's examples and links. tests/pytorch runs its Python, and test_c_interface.py its C."""

import re
import shlex

import pytest
import tensors
from harness import ROOT, attempt, fp8c, has_gpu, random_inputs

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# The tour's examples of what one could add do not count as documentation.
REFERENCE = "".join(page.read_text() for page in PAGES if page.stem != "tour")
LAYERS = "ir", "passes", "codegen", "runtime", "frontend"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
BLOCKS = [
    (page.stem, language, text)
    for page in PAGES
    for language, text in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    if not (page.stem == "tour" and text.startswith("$ "))  # test_tour.py runs those.
]


def blocks(language, pattern):
    chosen = [block for block in BLOCKS if block[1] == language and re.search(pattern, block[2], re.MULTILINE)]
    assert chosen
    return pytest.mark.parametrize("text", [text for *_, text in chosen], ids=[page for page, *_ in chosen])


def words_of(command):
    return shlex.split(command, comments=True)[1:]


@blocks("", r"\A(#.*\n)?(graph|func|rule|recipe) ")
def test_ir_compiles(text, tmp_path):
    graph = "" if "graph " in text else "graph g(x: f32[M, 8], w: f32[8, 8]) {\n y = linear(x, w) / 2\n return y\n}"
    (tmp_path / "model.ir").write_text(text + graph)
    flags = ["-DK=64"] * bool(re.search(r"K\]", text))
    flags += [f"--recipe={name}" for name in re.findall(r"^recipe (\w+)", text, re.MULTILINE)]
    assert "kernel" in fp8c(tmp_path / "model.ir", *flags, *["--train"] * ("gradient" in text), "--emit=plan").stdout


@blocks("", r"^\$ \S*fp8c (?!compare)")
def test_transcripts_show_what_is_printed(text):
    command, *shown = text.splitlines()
    done = attempt(*words_of(command.removeprefix("$ ")), cwd=ROOT)
    printed = (done.stdout + done.stderr).splitlines()
    assert shown and not set(shown) - set(printed)


@blocks("sh", r"^\S*fp8c ")
def test_commands_run(text, tmp_path):
    """At small sizes, on a made-up checkpoint, and on the cpu target if there is no GPU."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "Llama-3-8B").mkdir()
    (tmp_path / "Llama-3-8B/config.json").write_text('{"model_type": "llama"}')
    shapes = "post_attention_layernorm.weight: bf16[32], mlp.down_proj.weight: bf16[32, 48]"
    weights = random_inputs(f"{shapes}, mlp.gate_proj.weight: bf16[48, 32], mlp.up_proj.weight: bf16[48, 32]", {})
    tensors.save(tmp_path / "Llama-3-8B/model.safetensors", {f"model.layers.0.{key}": w for key, w in weights.items()})
    tensors.save(tmp_path / "x.safetensors", random_inputs("x: bf16[3, 32]", {}))
    for command in text.replace("D=4096", "D=32").replace("H=14336", "H=48").replace("T=2048", "T=2").splitlines():
        words = words_of(command)
        fp8c(*words, *["--target=cpu"] * (words[0].endswith(".ir") and not has_gpu()), cwd=tmp_path)
        assert "-o" not in words or (tmp_path / words[words.index("-o") + 1]).exists()


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings}


@pytest.mark.parametrize("name", ["tour", "architecture"])
def test_named_paths_exist(name):
    text = (ROOT / f"docs/{name}.md").read_text()
    paths = re.findall(rf"`((?:{'|'.join(LAYERS)}|tests|docs)/[\w./-]*)`", text)
    assert paths and not [path for path in paths if not (ROOT / path).exists()]


def test_each_folder_is_on_the_map():
    folders = [f"{layer}/{path.name}/" for layer in LAYERS for path in (ROOT / layer).iterdir() if path.is_dir()]
    architecture = (ROOT / "docs/architecture.md").read_text()
    assert folders and not [folder for folder in folders if f"| `{folder}` |" not in architecture]


def test_each_command_option_and_pass_is_in_the_manual():
    commands = re.findall(r"^fp8c ([a-z-]+) ", fp8c("--help").stdout, re.MULTILINE)
    helps = "".join(fp8c(command, "--help").stdout for command in ["compile", *commands])
    names = re.findall(r"^  (--[\w-]+)", helps, re.MULTILINE) + re.findall(r"^\S+", fp8c("--list-passes").stdout, re.M)
    names += [f"fp8c {command}" for command in commands]
    assert not {name for name in names if name not in REFERENCE}


def test_each_public_func_and_elementwise_op_is_in_the_manual():
    library = "".join(path.read_text() for path in (ROOT / "frontend/library").glob("*.ir"))
    names = re.findall(r"^(?:func|recipe) ([a-z]\w*)", library, re.MULTILINE)
    names += re.findall(r'^MAP\(\w+, +(\w+), +""', (ROOT / "ir/tables/ops.def").read_text(), re.MULTILINE)
    assert not {name for name in names if not re.search(rf"`(\w+ )*{name}( \w+)*[`(]", REFERENCE)}
