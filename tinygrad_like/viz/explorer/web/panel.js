// The panel: all that is known of one item.

function drawPanel(item) {
  const about = [item.kind || item.role, item.path ? "" : `in ${fullName(item.parent ?? whole)}`];
  const warnings = item.warnings.map((words) => element("p", { class: "warning" }, words));
  const parts = [
    element("h1", {}, fullName(item)),
    item.parent && element("p", { class: "muted" }, about.filter(Boolean).join(" ")),
    ...warnings,
    ...(item === whole ? data.remarks.map((words) => element("p", {}, words)) : []),
    ...section("Settings", item.settings ? [element("code", {}, item.settings)] : []),
    ...section("Costs", costsOf(item)),
    ...section("Source", (item.lines ?? []).map(sourceLine)),
    ...section(isStep(item) ? "Output" : "Tensor", tensorsOf(item.outputs)),
    ...section("Input", tensorsOf(item.inputs)),
    ...section("Parameters", tensorsOf(item.weights)),
  ];
  byId("panel").replaceChildren(...parts.filter(Boolean));
}

function section(title, parts) {
  return parts.length ? [element("h2", {}, title), ...parts] : [];
}

function row(heading, ...cells) {
  return element("tr", {}, element("th", {}, heading), cells.map((words) => element("td", {}, words)));
}

function costsOf(item) {
  const rows = item.parameters ? [row("parameters", item.parameters.toLocaleString("en"), "")] : [];
  for (const [cost, { title, spell }] of Object.entries(COSTS)) {
    if (item[cost]) rows.push(row(title, spell(item[cost]), `${percent(item[cost], whole[cost])} of all`));
  }
  return rows.length ? [element("table", {}, rows)] : [];
}

function sourceLine(id) {
  const [place, code] = data.lines[id];
  return element("div", {}, element("span", { class: "muted" }, place), code && element("code", {}, code));
}

/** A number below zero tells how many more there are. */
function tensorsOf(ids = []) {
  return ids.map((id) => (id < 0 ? element("p", { class: "muted" }, `and ${-id} more`) : tensorTable(tensors[id])));
}

function tensorTable({ name, type, value, gradient }) {
  const columns = Object.entries({ value, gradient }).filter(([, pairs]) => pairs);
  const known = columns.map(([, pairs]) => new Map(pairs));
  const names = new Set(known.flatMap((each) => [...each.keys()]));
  const head = element("tr", {}, element("th"), columns.map(([title]) => element("th", {}, title)));
  const rows = [...names].map((each) => row(each, ...known.map((column) => column.get(each))));
  return element(
    "div",
    {},
    element("p", {}, name && element("b", {}, `${name} `), type),
    rows.length && element("table", {}, head, rows),
  );
}

function drawScale(colouring) {
  const shares = [0, 0.01, 0.1, 0.25, 0.5, 1];
  const isGradient = colouring === "gradient";
  const title = isGradient ? "norm of the gradient" : `${COSTS[colouring].title}, of this module's`;
  const shades = isGradient ? data.gradientScale : shares.map((x) => [`${100 * x}%`, shade(colouring, x)]);
  const cells = shades.map(([words, colour]) => element("span", { class: "shade", style: `background:${colour}` }, words));
  byId("scale").replaceChildren(`${title}  `, ...cells);
}
