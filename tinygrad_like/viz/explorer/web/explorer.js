// Where the reader is, and the controls that change that.

const view = {
  owner: null, // the item whose scene is open
  selected: null, // an item of that scene, if any
  colouring: "gradient",
  turns: new Map(), // for each loop of the scene, the item that was last chosen in it
};

/** The item of a box's present turn. In a repeat within a repeat, the first of the outer turn. */
function shown(box) {
  const chosen = view.turns.get(box.loop);
  return box.items[chosen ? Math.floor((chosen.turn * box.items.length) / chosen.box.items.length) : 0];
}

/** The item whose turns the arrows step through: the selected one, one around it, or one here. */
function stepper() {
  const here = view.owner.scene.boxes.map(shown).filter((item) => item && isStep(item));
  const candidates = [view.selected, ...lineage(view.owner).reverse(), ...here];
  return candidates.find((item) => item?.box?.items.length > 1);
}

function render() {
  const hadFocus = canvas.contains(document.activeElement);
  drawScene(view.owner, shown, view.selected, view.colouring);
  drawPanel(view.selected ?? view.owner);
  drawScale(view.colouring);
  drawTrail();
  const item = stepper();
  byId("turns").hidden = !item;
  if (item) byId("turn").textContent = `turn ${item.turn + 1} of ${item.box.items.length}`;
  byId("up").disabled = view.owner === whole;
  byId("colour").value = view.colouring;
  if (hadFocus) (world.querySelector(".selected") ?? canvas).focus({ preventScroll: true });
}

function drawTrail() {
  const links = lineage(view.owner).flatMap((item) => {
    const link = element("button", {}, item.name);
    link.addEventListener("click", () => go(item));
    return item === whole ? [link] : ["›", link];
  });
  byId("trail").replaceChildren(...links);
}

/** Open the scene of `owner`. One that looks like the last keeps the pan and zoom. */
function go(owner, selected = null) {
  const before = view.owner;
  if (owner !== before) view.turns.clear();
  if (selected?.box.items.length > 1) view.turns.set(selected.box.loop, selected);
  Object.assign(view, { owner, selected });
  render();
  if (owner.scene.layout !== before?.scene.layout) fit(owner, LEGIBLE);
  if (selected) bringIntoView(selected);
  if (before && owner !== before && location.protocol !== "about:") location.hash = owner.id;
}

function select(item) {
  if (item.parent) go(item.parent, item);
}

function activate(item) {
  if (item.scene) go(item);
  else select(item);
}

function goUp() {
  select(view.owner);
}

function stepTurn(by) {
  const item = stepper();
  if (!item) return;
  const count = item.box.items.length;
  const turn = (item.turn + by + count) % count;
  if (item.parent === view.owner) select(item.box.items[turn]);
  else if (view.selected) select(counterpart(view.selected, item, turn));
  else activate(counterpart(view.owner, item, turn));
}

/** Select the next box in reading order. */
function stepBox(by) {
  const { boxes, layout } = view.owner.scene;
  const { size, boxes: places } = layouts[layout];
  const axes = data.direction === "LR" ? [0, 1] : [1, 0];
  const along = (box) => places[box.position][axes[0]] * size[axes[1]] + places[box.position][axes[1]];
  const order = boxes.filter((box) => box.items.length).sort((a, b) => along(a) - along(b));
  const at = view.selected ? order.indexOf(view.selected.box) + by : by > 0 ? 0 : -1;
  select(shown(order.at(at % order.length)));
}

function colourBy(colouring) {
  view.colouring = colouring;
  render();
}

function nextColouring() {
  const all = [...byId("colour").options].filter((each) => !each.disabled).map((each) => each.value);
  colourBy(all[(all.indexOf(view.colouring) + 1) % all.length]);
}

/** To the first NaN, and from there to the infinity behind it. */
function jumpToFault() {
  const culprits = data.faults.map((warning) => culprit(warning));
  if (culprits.length) select(culprits[(culprits.indexOf(view.selected) + 1) % culprits.length]);
}

/** The address names the open scene, so that the browser's Back works and a link can lead there. */
function followAddress() {
  const named = location.hash ? items[location.hash.slice(1)] : null;
  const owner = named?.scene ? named : firstScene();
  if (owner === view.owner) return;
  const from = view.owner && lineage(view.owner).find((item) => item.parent === owner);
  view.owner = null;
  go(owner, from);
}

/** One box that says "Model" would show nothing. */
function firstScene() {
  const steps = whole.scene.boxes.flatMap((box) => box.items).filter(isStep);
  const modules = steps.filter((item) => item.scene);
  return modules.length === 1 && steps.length <= 8 ? modules[0] : whole;
}

const KEYS = {
  ArrowDown: () => stepBox(1),
  ArrowUp: () => stepBox(-1),
  ArrowRight: () => stepTurn(1),
  ArrowLeft: () => stepTurn(-1),
  Enter: () => view.selected && activate(view.selected),
  " ": () => view.selected && activate(view.selected),
  Backspace: goUp,
  Escape: goUp,
  "/": () => (byId("search").focus(), byId("search").select()),
  c: nextColouring,
  n: jumpToFault,
  "+": () => zoomBy(1.25),
  "=": () => zoomBy(1.25),
  "-": () => zoomBy(0.8),
  0: () => fit(view.owner),
};
const PANS = { ArrowDown: [0, -80], ArrowUp: [0, 80], ArrowRight: [-80, 0], ArrowLeft: [80, 0] };

/** Whether the focused control has a use of its own for this key. */
function isTaken({ target, key }) {
  if (target.matches("select, #panel")) return key in PANS || ["Enter", " "].includes(key);
  return target.matches("input") || (target.matches("button") && ["Enter", " "].includes(key));
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || isTaken(event) || !KEYS[event.key]) return;
  event.preventDefault();
  if (event.key in PANS) canvas.focus({ preventScroll: true });
  if (event.shiftKey && event.key in PANS) pan(...PANS[event.key]);
  else KEYS[event.key]();
});

canvas.addEventListener("click", ({ target }) => {
  if (dragged > 4) return;
  const item = items[target.closest(".box")?.dataset.item];
  if (target.dataset.turn) select(items[target.dataset.turn]);
  else if (item) activate(item);
  else go(view.owner);
});

// Tab selects the box that it comes to.
addEventListener("keyup", ({ key, target }) => {
  if (key === "Tab" && target.dataset.item) select(items[target.dataset.item]);
});

const BUTTONS = {
  up: goUp,
  previous: () => stepTurn(-1),
  next: () => stepTurn(1),
  fault: jumpToFault,
  "zoom-in": KEYS["+"],
  "zoom-out": KEYS["-"],
  fit: KEYS[0],
};
for (const [id, action] of Object.entries(BUTTONS)) byId(id).addEventListener("click", action);
byId("colour").addEventListener("change", ({ target }) => colourBy(target.value));
addEventListener("hashchange", followAddress);
addEventListener("resize", () => fit(view.owner, LEGIBLE));
connectSearch((item) => {
  canvas.focus({ preventScroll: true });
  select(item);
});

byId("fault").hidden = !data.faults.length;
byId("fault").textContent = `Go to the ${data.faults[0] ?? "first NaN"}`;
if (!items.some((item) => item.gradient)) {
  byId("colour").options[0].disabled = true;
  view.colouring = "arithmetic";
}
document.title = `${fullName(firstScene())} · Model explorer`;
followAddress();
