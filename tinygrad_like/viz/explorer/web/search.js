// Search by name: of a module, a class, an operation, a parameter or a named tensor.

const MOST_MATCHES = 40;

/** A tensor has a box in each scene that it passes through, and is listed for the outermost. */
function searchIndex() {
  const entries = [];
  const named = new Set();
  const add = (item, name, about, isTensor = false) =>
    entries.push({ item, name, about, isTensor, key: name.toLowerCase() });
  const queue = [whole];
  for (const owner of queue) {
    for (const item of owner.scene.boxes.flatMap((box) => box.items)) {
      if (item.scene) queue.push(item);
      if (isStep(item)) {
        add(item, fullName(item), item.path ? (item.kind ?? "") : `${item.kind ?? ""} in ${fullName(owner)}`.trim());
      }
      const own = isStep(item) ? (item.scene ? [] : (item.weights ?? [])) : item.path ? item.outputs : [];
      for (const id of (own ?? []).filter((each) => each >= 0 && !named.has(each))) {
        named.add(id);
        add(item, tensors[id].name ?? "", tensors[id].type, true);
      }
    }
  }
  return entries;
}

let index = null; // made at the first search

/** Those that have all the words; first the exact name, then names that end or start so.
 * A number alone is a place in a list, so "2" finds `layers.2`, and not `linear2`. */
function search(query) {
  const phrase = query.trim().toLowerCase();
  const words = phrase.split(/\s+/);
  const rank = ({ key }) =>
    [key === phrase, key.endsWith(`.${phrase}`), key.startsWith(phrase), key.includes(phrase), true].indexOf(true);
  const has = ({ key, about }, word) =>
    /^\d+$/.test(word) ? key.split(/[. ]/).includes(word) : `${key} ${about}`.toLowerCase().includes(word);
  index ??= searchIndex();
  return index
    .filter((entry) => words.every((word) => has(entry, word)))
    .sort((a, b) => rank(a) - rank(b) || a.isTensor - b.isTensor);
}

/** `choose(item)` is called with the match that the reader picks. */
function connectSearch(choose) {
  const [field, list] = [byId("search"), byId("matches")];
  let [matches, active] = [[], 0];

  function pick(match) {
    list.hidden = true;
    if (match) choose(match.item);
  }

  function show() {
    const options = matches.slice(0, MOST_MATCHES).map((match, n) => {
      const about = element("span", { class: "muted" }, ` ${match.about ?? ""}`);
      const option = element("li", { role: "option", "aria-selected": n === active }, match.name, about);
      option.addEventListener("click", () => pick(match));
      return option;
    });
    const more = matches.length - options.length;
    const note = more ? `and ${more} more` : matches.length ? "" : "Nothing has that name.";
    list.replaceChildren(...options, ...(note ? [element("li", { class: "muted" }, note)] : []));
    list.hidden = !field.value.trim();
    options[active]?.scrollIntoView({ block: "nearest" });
  }

  function refresh() {
    [matches, active] = [field.value.trim() ? search(field.value) : [], 0];
    show();
  }

  field.addEventListener("input", refresh);
  field.addEventListener("focus", refresh);
  field.addEventListener("blur", () => (list.hidden = true));
  list.addEventListener("mousedown", (event) => event.preventDefault()); // or the field would blur first
  field.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      active = Math.max(0, Math.min(active + step, matches.length - 1, MOST_MATCHES - 1));
      show();
    } else if (event.key === "Enter") pick(matches[active]);
    else if (event.key === "Escape") canvas.focus();
    else return;
    event.preventDefault();
  });
}
