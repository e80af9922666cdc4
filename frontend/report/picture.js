"use strict";
// One entry point's launches, top to bottom in the order in which they run. An arc joins a value's maker to each user.

const BOX = { left: 70, width: 310, height: 32, pitch: 38, characters: 47 };

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function shortened(text) {
  return text.length > BOX.characters ? text.slice(0, BOX.characters - 1) + "…" : text;
}

function arcs(launches, buffers) {
  const makers = new Map(), paths = new Set();
  launches.forEach((launch, row) => {
    for (const index of launch.buffers) {
      const buffer = buffers[index];
      if (buffer.space !== "input" && buffer.first === launch.index) makers.set(index, row);
      const maker = makers.get(index);
      if (maker === undefined || maker === row) continue;
      const from = (maker + 0.6) * BOX.pitch, to = (row + 0.3) * BOX.pitch;
      const bend = BOX.left - 90 * (1 - 1 / Math.sqrt(row - maker + 0.5));
      paths.add(`M${BOX.left} ${from}C${bend} ${from} ${bend} ${to} ${BOX.left} ${to}m-5 -3l5 3l-5 3`);
    }
  });
  return [...paths].map((d) => shape("path", { d }));
}

// `link` makes a box stand for its launch, and `caption` gives its second line.
function picture(launches, buffers, link, caption) {
  const boxes = launches.map((launch, row) =>
    link(shape("g", { class: launch.kind, transform: `translate(${BOX.left} ${row * BOX.pitch})` },
      shape("title", {}, `${launch.name}\n${launch.description}`),
      shape("rect", { width: BOX.width, height: BOX.height, rx: launch.kind === "gemm" ? 0 : 8 }),
      shape("text", { x: 8, y: 13 }, shortened(launch.name)),
      shape("text", { x: 8, y: 27, class: "faint" }, caption(launch))), launch));
  const drawing = shape("svg", { width: BOX.left + BOX.width + 2, height: launches.length * BOX.pitch });
  for (const part of [...arcs(launches, buffers), ...boxes]) drawing.append(part);
  return drawing;
}
