// The page's data, and what follows from it.
//
// An item is a call of a module, an operation or a tensor. A scene has boxes, each with an item for
// every turn of its repeat. An item that can be opened has a scene of its own.

const data = JSON.parse(document.getElementById("data").textContent);
const { items, scenes, layouts, tensors } = data;
const whole = items[0];

items.forEach((item, id) => {
  item.id = id;
  item.name ??= "";
  item.warnings ??= [];
  if (item.scene === undefined) return;
  item.scene = scenes[item.scene];
  item.scene.boxes.forEach((box, position) => {
    box.position = position;
    box.items = box.items.map((each) => items[each]);
    box.items.forEach((inner, turn) => Object.assign(inner, { parent: item, box, turn }));
  });
});

/** The item and those around it, outermost first. */
function lineage(item) {
  return item.parent ? [...lineage(item.parent), item] : [item];
}

function fullName(item) {
  return item.path || item.name;
}

function isStep(item) {
  return ["graph", "module", "operation", "left out"].includes(item.role);
}

/** What has the place of `item` in another turn of `around`, as far as the two turns are alike. */
function counterpart(item, around, turn) {
  let found = around.box.items[turn];
  for (const inner of lineage(item).slice(lineage(around).length)) {
    const next = found.scene?.boxes[inner.box.position]?.items[inner.turn];
    if (!next) break;
    found = next;
  }
  return found;
}

/** The innermost item that has this warning. */
function culprit(warning, around = whole) {
  const inside = around.scene?.boxes.flatMap((box) => box.items) ?? [];
  const found = inside.find((item) => item.warnings.includes(warning));
  return found ? culprit(warning, found) : around;
}

// Numbers and colours

function scaled(count, base, units) {
  let unit = 0;
  for (; count >= 999.5 && unit < units.length - 1; unit++) count /= base;
  return `${Number(count.toPrecision(3))} ${units[unit]}`.trim();
}

function percent(part, total) {
  const share = (100 * part) / total;
  return share < 0.05 ? "<0.1%" : `${Number(share.toFixed(1))}%`;
}

const COSTS = {
  arithmetic: {
    title: "multiply-adds",
    spell: (count) => scaled(count, 1000, ["", "k", "M", "G", "T", "P"]),
    darkest: [240, 146, 62],
  },
  memory: {
    title: "kept for backward",
    spell: (count) => scaled(count, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]),
    darkest: [72, 184, 160],
  },
};

function totalOf(some, cost) {
  return some.reduce((sum, item) => sum + (item[cost] ?? 0), 0);
}

/** The root spreads out the small shares, which are the most. */
function shade(cost, share) {
  const channels = COSTS[cost].darkest.map((dark) => 255 - (255 - dark) * Math.sqrt(share));
  return `rgb(${channels.map(Math.round).join(" ")})`;
}

// Elements. Text goes in only as text nodes, so no name is ever read as markup.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}

function element(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function shape(tag, attributes = {}, ...children) {
  const node = document.createElementNS(byId("canvas").namespaceURI, tag);
  return fill(node, attributes, children);
}

function byId(id) {
  return document.getElementById(id);
}
