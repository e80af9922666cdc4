// Everything from the model goes in as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const model = JSON.parse(byId("model").textContent), times = JSON.parse(byId("times").textContent);
const ENTRIES = ["prepare", "forward", "backward"];
const sourceLines = new WeakMap();
let chosenLines = [];

model.launches.forEach((launch, index) => Object.assign(launch, { index, lines: [...new Set(launch.lines)] }));
model.launches.filter((launch) => launch.entry).forEach((launch, index) => (launch.time = times?.launches[index]));

function element(tag, className, children = []) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of [children].flat()) node.append(child);
  return node;
}

const size = (bytes) => (bytes < 1e5 ? `${Math.round(bytes)}\u00a0B` : `${(bytes / 1e6).toFixed(1)}\u00a0MB`);
const microseconds = (seconds) => `${(seconds * 1e6).toFixed(1)}\u00a0µs`;
const moved = (launch) => launch.reads.bytes + launch.writes.bytes;
const timing = ({ time }) => (time ? `${microseconds(time.seconds)}, floor ${microseconds(time.floor)}` : "");
const linesOf = (remark) => (remark.file === model.path ? [remark.line] : []);

function light(...panes) {
  for (const pane of panes) {
    for (const node of pane.querySelectorAll("[tabindex]"))
      node.classList.toggle("lit", sourceLines.get(node).some((line) => chosenLines.includes(line)));
    const columns = pane.querySelectorAll("#picture > div");
    for (const column of columns.length ? columns : [pane])
      if (!column.contains(document.activeElement)) column.querySelector(".lit")?.scrollIntoView({ block: "center" });
  }
}

// Choosing the node chooses its source lines, and shows `detail`: by default, those lines' remarks.
function linked(node, lines, detail = () => remarksOn(lines)) {
  sourceLines.set(node, lines);
  node.setAttribute("tabindex", 0);
  node.onclick = () => {
    chosenLines = lines;
    byId("detail").replaceChildren(...detail());
    light(byId("source"), byId("view"));
  };
  node.onkeydown = (event) => event.key === "Enter" && node.onclick();
  return node;
}

function remarkText(remark) {
  const bytes = remark.bytes ? ` ${remark.kind === "applied" ? "Saves" : "Costs"} ${size(remark.typical_bytes)}.` : "";
  return element("p", remark.kind, [element("b", "", `${remark.kind}: ${remark.pass}: `), `${remark.text}.${bytes}`]);
}

function remarksOn(lines) {
  const remarks = model.remarks.filter((remark) => lines.includes(linesOf(remark)[0]));
  remarks.sort((a, b) => (b.kind === "missed") - (a.kind === "missed"));
  return [element("h2", "", remarks.length ? `Remarks on line ${lines.join(", ")}` : "No remarks"), ...remarks.map(remarkText)];
}

function launchDetail(launch) {
  const kernel = model.kernels[launch.kernel];
  const builds = kernel?.builds.map((build) => `; sm_${build.architecture}: ${build.registers} registers, ${build.spilled} bytes spilled`);
  const facts = [
    `${launch.kind}: ${launch.description}`,
    `Reads ${launch.reads.formula} bytes, and writes ${launch.writes.formula}.`,
    kernel && `${kernel.threads} threads${builds.join("")}`,
    timing(launch),
  ];
  return [element("h2", "", launch.name), ...facts.filter(Boolean).map((fact) => element("p", "", fact)), element("pre", "", kernel?.source ?? "")];
}

const linkedLaunch = (node, launch) => linked(node, launch.lines, () => launchDetail(launch));
const row = (cells, tag = "td") => element("tr", "", cells.map((cell) => element(tag, "", cell)));
const table = (heads, rows) => element("table", "", [row(heads, "th"), ...rows]);

function codeLine(text, mark, className, lines) {
  const node = element("div", className, text);
  node.dataset.mark = mark;
  return linked(node, lines);
}

function switcher(bar, labels, show) {
  const buttons = labels.map((label, index) => {
    const button = element("button", "", label);
    button.onclick = () => {
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      show(index);
      light(byId("view"));
    };
    return button;
  });
  bar.append(...buttons);
  buttons[0].onclick();
}

function graphView() {
  const caption = (launch) => [launch.kind === "gemm" ? "GEMM" : "kernel", size(moved(launch)), timing(launch)].filter(Boolean).join(" · ");
  const columns = ENTRIES.flatMap((name, entry) => {
    const launches = model.launches.filter((launch) => launch.entry === entry && launch.kind !== "fill");
    return launches.length ? element("div", "", [element("h2", "", name), picture(launches, model.buffers, linkedLaunch, caption)]) : [];
  });
  return Object.assign(element("div", "", columns), { id: "picture" });
}

function launchesView() {
  const rows = model.launches.map((launch) => {
    const registers = model.kernels[launch.kernel]?.builds.map((build) => build.registers).join(", ") ?? "";
    const measured = launch.time ? [launch.time.seconds, launch.time.floor].map(microseconds) : [];
    return linkedLaunch(row([ENTRIES[launch.entry], launch.kind, launch.name, size(moved(launch)), registers, ...measured]), launch);
  });
  return table(["In", "Kind", "Writes", "Moves", "Registers", ...(times ? ["Time", "Floor"] : [])], rows);
}

// Lines are matched by their text, and one that is gone is shown where it stood.
function changes(before, after) {
  const parse = (ir) => ir.trimEnd().split("\n").map((text) => {
    const [, code, line] = text.match(/^(.*?)(?:, line (\d+))?$/);
    return { code, lines: line ? [Number(line)] : [] };
  });
  const [old, present] = [parse(before), parse(after)];
  const places = new Map(old.map(({ code }, place) => [code, place])), kept = new Set(present.map(({ code }) => code));
  const shown = [];
  let next = 0;
  for (const { code, lines } of present) {
    for (; next < old.length && (next <= places.get(code) || !kept.has(old[next].code)); next++)
      if (!kept.has(old[next].code)) shown.push(codeLine(old[next].code, "−", "removed", old[next].lines));
    shown.push(places.has(code) ? codeLine(code, "", "", lines) : codeLine(code, "+", "added", lines));
  }
  return element("div", "code", shown);
}

function passesView() {
  const bar = element("nav"), listing = element("div");
  const irAfter = (index) => model.passes.findLast((pass, place) => place <= Math.max(index, 0) && pass.ir).ir;
  const labels = model.passes.map((pass) => pass.name + (pass.off ? " (off)" : pass.ir ? " •" : ""));
  switcher(bar, labels, (index) => listing.replaceChildren(changes(irAfter(index - 1), irAfter(index))));
  return element("div", "", [bar, element("p", "faint", "• marks a pass that changed the IR. The fusions show in the graph."), listing]);
}

function buffersView() {
  const percent = (launches) => `${(100 * launches) / model.launches.length}%`;
  const rows = model.buffers.filter((buffer) => buffer.first >= 0).map((buffer) => {
    const life = element("div", "life");
    Object.assign(life.style, { marginLeft: percent(buffer.first), width: percent(buffer.last + 1 - buffer.first) });
    return linkedLaunch(row([buffer.name, buffer.space, size(buffer.bytes), life]), model.launches[buffer.first]);
  });
  return table(["Buffer", "Lies in", "Size", "From its first launch to its last"], rows);
}

function remarksView() {
  const rows = model.remarks.map((remark) => linked(row([String(remark.line ?? ""), remarkText(remark)]), linesOf(remark)));
  return table(["Line", "Remark"], rows);
}

function start() {
  const count = (kind) => model.launches.filter((launch) => launch.kind === kind).length;
  const between = model.launches.reduce((sum, launch) => sum + (launch.kind !== "gemm" && launch.entry ? moved(launch) : 0), 0);
  document.title = document.querySelector("h1").textContent = `${model.graph} · ${model.path} · ${model.targets}`;
  byId("summary").textContent =
    `${count("gemm")} GEMMs and ${count("kernel")} kernels, which move ${size(between)} outside the GEMMs. ` +
    `Sizes are for a typical batch of 8192 tokens, where that is open.${times ? ` Times: ${times.title}.` : ""}`;
  model.source.trimEnd().split(/\r\n|\r|\n/).forEach((text, index) => byId("source").append(codeLine(text, index + 1, "", [index + 1])));
  const views = { Graph: graphView, Launches: launchesView, Passes: passesView, Buffers: buffersView, Remarks: remarksView };
  switcher(byId("tabs"), Object.keys(views), (index) => byId("view").replaceChildren(Object.values(views)[index]()));
}

start();
