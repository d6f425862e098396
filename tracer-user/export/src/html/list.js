// @ts-check
// Long lists, of which only what is looked at is drawn.

const BATCH = 50;

/** Its body is drawn when it is first opened. @param {Node} line @param {boolean} isOpen @param {() => Node} body */
function openable(line, isOpen, body) {
  const made = element("details", "entry", line);
  made.open = isOpen;
  if (isOpen) made.append(body());
  else made.addEventListener("toggle", () => made.append(body()), { once: true });
  return made;
}

/**
 * @template Item
 * @param {string} section
 * @param {Item[]} items
 * @param {number} first how many are drawn at first
 * @param {(item: Item, index: number) => HTMLElement} view
 */
function showList(section, items, first, view) {
  const list = part(`${section} .entries`);
  const more = part(`${section} .more`);
  const drawBatch = (/** @type {number} */ size) => {
    const drawn = list.childElementCount;
    const views = items.slice(drawn, drawn + size).map((item, index) => view(item, drawn + index));
    list.append(...views);
    const left = items.length - list.childElementCount;
    more.hidden = left === 0;
    more.textContent = `Show ${Math.min(left, BATCH)} more (${count(left)} left)`;
    return views;
  };
  part(section).hidden = items.length === 0;
  list.replaceChildren();
  drawBatch(first);
  // The keyboard carries on from the first new line.
  more.onclick = () => drawBatch(BATCH)[0].querySelector("summary")?.focus();
}
