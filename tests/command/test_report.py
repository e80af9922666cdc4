"""--report in a real browser, and the remarks that it carries."""

import json
import re
import shutil

import pytest
from harness import ROOT, SANITIZED, attempt, fp8c

FFN = ROOT / "examples/ffn.ir"
LLAMA = "-DD=4096", "-DH=14336"
VIEWS = "Graph", "Launches", "Passes", "Buffers", "Remarks"


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # Here, so that the GPU suites do not need it.

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser):
    page, faults = browser.new_page(viewport={"width": 1400, "height": 800}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith("file:") or faults.append(request.url))
    yield lambda path: page.goto(path.as_uri()) and page
    assert not faults


def open_view(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_source_line_lights_what_came_from_it(show, tmp_path):
    # Forcing gemm-epilogue gives the view of the passes a rewrite of a known line to show.
    fp8c(
        FFN,
        *LLAMA,
        "--train",
        "--recipe=tensorwise",
        "--target=sm_90",
        "-fgemm-epilogue",
        f"--report={tmp_path / 'r.html'}",
    )
    page = show(tmp_path / "r.html")
    assert page.locator("svg .gemm").count() == 8 and page.locator("svg path").count() > 20
    assert not page.locator(".lit").count()
    page.locator("#source div", has_text="h = rms_norm").click()
    lit = page.locator("svg .lit").all_text_contents()
    assert any("h.codes" in text for text in lit) and not any("w1.codes" in text for text in lit)
    page.locator("svg .lit", has_text="h.codes").first.click()
    assert re.search(r"sm_90: [1-9]\d+ registers.*to<e4m3>", page.inner_text("#detail"), re.DOTALL)
    page.locator("#source div", has_text="y = x + linear").click()
    assert "so w2 is read twice" in page.inner_text("#detail")
    for name in VIEWS:
        open_view(page, name)
        assert 0 < page.locator("#view .lit").count() < page.locator("#view [tabindex]").count(), name
    open_view(page, "Passes")
    page.get_by_role("button", name="gemm-epilogue").click()
    assert any("addend = x" in text for text in page.locator(".added").all_inner_texts())
    assert any("y = x + " in text for text in page.locator(".removed").all_inner_texts())


def test_bench_adds_times_and_names_stay_text(show, tmp_path):
    markup = "</script><!--<img src=x onerror=fail()>"
    source = tmp_path / "<b>&amp;.ir"
    source.write_bytes(f"# {markup} ".encode() + b"\xff\n" + FFN.read_bytes())
    words = source, "-DD=32", "-DH=48", "--target=cpu", "-o", "m.so"
    fp8c(*words, "--recipe=rowwise", "--report=r.html", cwd=tmp_path)
    for _ in range(2):
        fp8c("bench", "m.so", "--report=r.html", cwd=tmp_path)
    page = show(tmp_path / "r.html")
    assert markup in page.inner_text("#source") and source.name in page.inner_text("h1")
    open_view(page, "Launches")
    assert all(text.count("µs") == 2 for text in page.locator("tr[tabindex]").all_inner_texts())
    assert "Times: ffn on the host" in page.inner_text("#summary")
    fp8c(*words, cwd=tmp_path)
    assert "not this model's report" in attempt("bench", "m.so", "--report=r.html", cwd=tmp_path).stderr


def test_the_last_of_32_layers_comes_into_view(show, tmp_path):
    weights = "".join(f", up{i}: bf16[1024, 512], down{i}: bf16[512, 1024]" for i in range(32))
    lines = "".join(f"x{i + 1} = x{i} + linear(gelu(linear(rms_norm(x{i}), up{i})), down{i})\n" for i in range(32))
    (tmp_path / "deep.ir").write_text(f"graph deep(x0: bf16[M, 512]{weights}) {{\n{lines}return x32\n}}")
    fp8c("deep.ir", "--train", "--recipe=rowwise", "--target=cpu", "--report=r.html", cwd=tmp_path)
    page = show(tmp_path / "r.html")
    page.locator("#source div", has_text="x32 =").click()
    for name in VIEWS:
        open_view(page, name)
        assert 0 < page.locator("#view .lit").first.bounding_box()["y"] < 800, name


def workloads():
    for graph in "plain", "after_layer_norm", "after_sigmoid":
        for recipe in "tensorwise", "delayed", "rowwise":
            yield "linear.ir", f"--graph={graph}", "-DK=4096", "-DN=4096", "--train", f"--recipe={recipe}"
    for recipe in "tensorwise", "delayed", "rowwise", "blockwise":
        yield "ffn.ir", *LLAMA, "--train", f"--recipe={recipe}"
    for graph in "delayed", "dynamic", "row_and_column":
        yield "both_layouts.ir", f"--graph={graph}", "-DK=4096"


@pytest.mark.parametrize("words", list(workloads()), ids=" ".join)
def test_every_extra_read_has_a_remark(words, tmp_path):
    fp8c(*words, "--target=cpu", f"--report={tmp_path / 'r.html'}", cwd=ROOT / "examples", program=[SANITIZED])
    model = json.loads(re.search(r'id="model">(.*?)</script>', (tmp_path / "r.html").read_text())[1])
    launches = [each for each in model["launches"] if each["kind"] != "fill" and "leaves" not in each["description"]]
    for index, buffer in enumerate(model["buffers"]):
        uses = sum(index in launch["buffers"] for launch in launches)
        extra_reads = uses - (1 if buffer["space"] == "input" else 2)
        name = re.escape(buffer["name"])
        remarks = [each for each in model["remarks"] if re.search(f"reads {name} a|so {name} is read", each["text"])]
        assert buffer["bytes"] < 1e6 or len(remarks) >= extra_reads, buffer["name"]
