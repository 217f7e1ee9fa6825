"use strict";
// A frame's x and w are shares of the whole. Callers come before what they call, from left to right.
const byId = (id) => document.getElementById(id);
const frames = new Map([...byId("frames").children].map((group) => {
  const [title, box, label] = group.children, { x, w, n } = group.dataset;
  const name = title.textContent.slice(0, +n);
  return [group, { group, title, box, label, name, x: +x, w: +w, y: +box.getAttribute("y") }];
}));
const [root] = frames.values();
const LETTER = 7.3, SLACK = 1e-12;
let shown = root;

function zoom(to) {
  shown = to;
  const width = document.documentElement.getBoundingClientRect().width;
  byId("reset").classList.toggle("hidden", to === root);
  for (const frame of frames.values()) {
    const overlaps = frame.x < to.x + to.w - SLACK && to.x < frame.x + frame.w - SLACK;
    const isCaller = overlaps && frame.y > to.y;
    frame.group.classList.toggle("hidden", !overlaps && frame !== to);
    frame.group.classList.toggle("caller", isCaller);
    if (!overlaps) continue;
    const [x, w] = isCaller ? [0, 1] : [(frame.x - to.x) / to.w, frame.w / to.w];
    const letters = Math.floor((w * width - 4) / LETTER);
    for (const part of [frame.box, frame.label]) part.setAttribute("x", `${100 * x}%`);
    frame.box.setAttribute("width", `${100 * w}%`);
    const cut = letters < 3 ? "" : `${frame.name.slice(0, letters - 1)}\u2026`;
    frame.label.textContent = frame.name.length <= letters ? frame.name : cut;
  }
}

// The text is a part of a name, or else a regular expression.
function search(text) {
  let pattern = null, end = 0, share = 0;
  try { pattern = new RegExp(text, "i"); } catch { /* It is only text. */ }
  for (const { group, name, x, w } of frames.values()) {
    const isFound = text !== "" && group !== root.group && (name.includes(text) || pattern?.test(name));
    group.classList.toggle("found", Boolean(isFound));
    if (isFound && x >= end - SLACK) [share, end] = [share + w, x + w];
  }
  byId("matched").textContent = text && `Matched: ${(100 * share).toFixed(1)}%`;
}

const frameOf = (event) => frames.get(event.target.closest("g"));
byId("frames").addEventListener("click", (event) => zoom(frameOf(event) ?? shown));
byId("frames").addEventListener("mouseover", (event) => {
  byId("details").textContent = frameOf(event)?.title.textContent ?? "";
});
byId("reset").addEventListener("click", () => zoom(root));
byId("search").addEventListener("input", (event) => search(event.target.value));
addEventListener("resize", () => zoom(shown));
addEventListener("keydown", (event) => {
  if (event.key === "Escape") zoom(root);
  if (event.key === "f" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    byId("search").focus();
  }
});
zoom(root);
