// Draws a scene, and lets it be panned and zoomed.

const canvas = byId("canvas");
const world = byId("world");
const LINE = 13; // the height of a small line; `scenes.py` leaves room for what is written here
const MOST_CELLS = 48; // in the strip of a repeat's turns
const LEGIBLE = 0.7; // a scene does not start smaller than this

/** `shown(box)` is the item of a box's present turn. */
function drawScene(owner, shown, selected, colouring) {
  const { boxes, arrows, layout } = owner.scene;
  const places = layouts[layout];
  const frames = places.frames.map(([x, y, width, height]) =>
    shape("rect", { class: "frame", x, y, width, height, rx: 8 }),
  );
  const lines = arrows.map(([tail, head, style], n) => {
    const isNear = [boxes[tail], boxes[head]].includes(selected?.box);
    return drawArrow(places.arrows[n], isNear ? `${style} near` : style);
  });
  const nodes = boxes.map((box, n) => drawBox(box, shown(box), places.boxes[n], selected, colouring));
  world.replaceChildren(...frames, ...lines, ...nodes);
  world.querySelectorAll(".box text").forEach(squeeze);
}

function drawArrow({ curve, tip, label }, style) {
  const [x, y] = curve.at(-1);
  const [across, down] = [(tip[1] - y) * 0.4, (x - tip[0]) * 0.4];
  return shape(
    "g",
    { class: `arrow ${style}` },
    shape("path", { d: `M${curve[0]}C${curve.slice(1).join(" ")}` }),
    shape("polygon", { points: [tip, x + across, y + down, x - across, y - down].join(" ") }),
    label && shape("text", { x: label[1], y: label[2] + 1 }, label[0]),
  );
}

function drawBox(box, item, [x, y, width, height], selected, colouring) {
  if (!item) return shape("circle", { cx: x, cy: y, r: 3, fill: "var(--repeat)" });
  const [stroke, plain] = data.looks[item.role];
  const tint = tintOf(box.items, item, colouring);
  const rx = item.role === "operation" ? 7 : isStep(item) ? 2 : 13;
  const warnings = [...new Set(box.items.flatMap((each) => each.warnings))].join(", ");
  const body = { x: -width / 2, width, height, rx, stroke, fill: tint ?? plain };
  const small = [
    [item.facts, "muted"],
    [measureOf(box.items, item, colouring), ""],
    [warnings, "warning"],
  ].filter(([words]) => words);
  const hasStrip = box.items.length > 1;
  const top = (height - LINE * (small.length + hasStrip)) / 2 + 4;
  return shape(
    "g",
    {
      class: `box ${item === selected ? "selected" : ""} ${warnings ? "alarm" : ""}`,
      transform: `translate(${x} ${y - height / 2})`,
      role: "button",
      tabindex: 0,
      "aria-label": [fullName(item), item.kind, warnings].filter(Boolean).join(", "),
      "data-item": item.id,
      "data-width": width,
    },
    shape("rect", { class: "halo", x: -width / 2 - 4, y: -4, width: width + 8, height: height + 8, rx: rx + 4 }),
    item.scene && shape("rect", { ...body, transform: "translate(3 -3)" }),
    shape("rect", { class: "body", ...body }),
    shape(
      "text",
      { y: top },
      shape("tspan", { class: item.role === "operation" && !item.path ? "" : "name" }, item.name),
      item.kind && shape("tspan", { dx: 7 }, item.kind),
      hasStrip && shape("tspan", { class: "times", dx: 7 }, `× ${box.items.length}`),
    ),
    small.map(([words, style], n) => shape("text", { class: `small ${style}`, y: top + LINE * (n + 1) }, words)),
    hasStrip && drawStrip(box.items, item, width - 24, height - LINE - 1, colouring),
  );
}

/** A cell for each turn, or for each few. */
function drawStrip(turns, item, width, y, colouring) {
  const size = Math.ceil(turns.length / MOST_CELLS);
  const cell = width / Math.ceil(turns.length / size);
  const place = (turn) => ({ x: -width / 2 + cell * Math.floor(turn / size), y, width: cell, height: 9 });
  const cells = [];
  for (let first = 0; first < turns.length; first += size) {
    const some = turns.slice(first, first + size);
    const alarming = some.find((each) => each.warnings.length);
    const target = alarming ?? some[0];
    const fill = alarming ? "var(--alarm)" : (tintOf(some, target, colouring) ?? "white");
    const attributes = { class: "turn", ...place(first), fill, "data-turn": target.id };
    cells.push(shape("rect", attributes, shape("title", {}, `${fullName(target)}, turn ${target.turn + 1}`)));
  }
  return [...cells, shape("rect", { class: "marker", ...place(item.turn) })];
}

/** A gradient is that of one turn. A cost is that of all, as a share of the open module's. */
function tintOf(turns, item, colouring) {
  if (colouring === "gradient") return item.tint === "#ffffff" ? null : item.tint;
  return isStep(item) ? shade(colouring, totalOf(turns, colouring) / (item.parent[colouring] || 1)) : null;
}

function measureOf(turns, item, colouring) {
  if (colouring === "gradient") return item.gradient && `|grad| ${item.gradient}`;
  const total = totalOf(turns, colouring);
  if (!total) return "";
  const words = `${COSTS[colouring].spell(total)}, ${percent(total, item.parent[colouring])}`;
  return turns.length > 1 ? `${words} in all` : words;
}

/** Fonts differ, and the boxes were sized without them. */
function squeeze(text) {
  const room = text.parentNode.dataset.width - 10;
  if (text.getComputedTextLength() <= room) return;
  fill(text, { textLength: room, lengthAdjust: "spacingAndGlyphs" }, []);
}

// The camera: a point of the scene is on the screen at (x, y) + zoom * point.

const camera = { x: 0, y: 0, zoom: 1 };

function moveCamera(x, y, zoom = camera.zoom) {
  Object.assign(camera, { x, y, zoom });
  world.setAttribute("transform", `translate(${x} ${y}) scale(${zoom})`);
}

function pan(right, down) {
  moveCamera(camera.x + right, camera.y + down);
}

function zoomBy(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const zoom = Math.min(6, Math.max(0.03, camera.zoom * factor));
  const ratio = zoom / camera.zoom;
  moveCamera(x - (x - camera.x) * ratio, y - (y - camera.y) * ratio, zoom);
}

/** Show all of a scene, or its start if all would be smaller than `least`. */
function fit(owner, least = 0.03) {
  const [width, height] = layouts[owner.scene.layout].size;
  const [across, down] = [canvas.clientWidth, canvas.clientHeight];
  const zoom = Math.max(least, Math.min(1.35, (across - 32) / width, (down - 32) / height));
  const x = (across - width * zoom) / 2;
  moveCamera(width > height ? Math.max(16, x) : x, Math.max(16, (down - height * zoom) / 2), zoom);
}

/** Pan no further than it takes to see the item's box. */
function bringIntoView(item) {
  const [x, y, width, height] = layouts[item.parent.scene.layout].boxes[item.box.position];
  const shift = (offset, middle, size, room) => {
    const [start, stop] = [-size / 2, size / 2].map((end) => offset + camera.zoom * (middle + end));
    return start < 8 ? 60 - start : stop > room - 8 ? room - 60 - stop : 0;
  };
  pan(shift(camera.x, x, width, canvas.clientWidth), shift(camera.y, y, height, canvas.clientHeight));
}

let dragged = 0; // pixels since the pointer went down; a drag is no click
let pointer = null;

canvas.addEventListener("pointerdown", (event) => {
  [pointer, dragged] = [event, 0];
});

addEventListener("pointermove", (event) => {
  if (!event.buttons) pointer = null;
  if (pointer?.pointerId !== event.pointerId) return;
  const [right, down] = [event.clientX - pointer.clientX, event.clientY - pointer.clientY];
  [pointer, dragged] = [event, dragged + Math.hypot(right, down)];
  pan(right, down);
});

addEventListener("pointerup", () => {
  pointer = null;
});

canvas.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    const { left, top } = canvas.getBoundingClientRect();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1); // it may count lines
    const speed = event.ctrlKey ? 0.006 : 0.0015; // a pinch comes as small turns with Ctrl
    zoomBy(Math.exp(-pixels * speed), event.clientX - left, event.clientY - top);
  },
  { passive: false },
);
