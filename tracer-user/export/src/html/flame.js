// @ts-check
// The flame graph. It hangs from its root, so that it reads downwards as a chain does.

/**
 * @typedef {{kind: "all" | "workload" | "step" | "process" | "wait" | "unsampled" | "bundle",
 *   name: string, ms: number, children: Map<string, Frame>, members?: Frame[]}} Frame
 */

/** Narrower frames are bundled, which also bounds the number of elements in a row. */
const NARROWEST_PIXELS = 6;
/** A bundle opens into bundles of this size, since thousands of equal frames would never fit. */
const BUNDLE_SIZE = 50;

/** @param {Frame["kind"]} kind @param {string} name @returns {Frame} */
function newFrame(kind, name) {
  return { kind, name, ms: 0, children: new Map() };
}

/** Adds time to a child. @param {Frame} parent @param {Frame["kind"]} kind @param {string} name @param {number} ms */
function addTime(parent, kind, name, ms) {
  const key = `${kind} ${name}`;
  const child = parent.children.get(key) ?? newFrame(kind, name);
  parent.children.set(key, child);
  child.ms += ms;
  return child;
}

/** @param {string} name of the root @param {Match[]} matches */
function frameTree(name, matches) {
  const root = newFrame("all", name);
  for (const { workload, stacks } of matches) {
    for (const [ms, [step, ...chain]] of stacks) {
      root.ms += ms;
      let frame = addTime(addTime(root, "workload", workload.title, ms), "step", step, ms);
      const wait = chain.pop();
      for (const process of chain) frame = addTime(frame, "process", process, ms);
      if (wait !== undefined) addTime(frame, wait === NOT_SAMPLED ? "unsampled" : "wait", wait, ms);
    }
  }
  return root;
}

/** @param {Frame} target @param {Frame} frame */
function addChildren(target, frame) {
  for (const child of frame.children.values()) {
    // Each workload has its own names for its containers, so steps add up only without those.
    const name = child.kind === "step" ? child.name.split(" (")[0] : child.name;
    addChildren(addTime(target, child.kind, name, child.ms), child);
  }
}

/** Stands for frames that are too narrow, above the sum of what is under them. @param {Frame[]} members */
function bundle(members) {
  if (members.length === 1) return members[0];
  const noun = members[0].kind === "workload" ? "workloads" : "frames";
  const made = { ...newFrame("bundle", `${count(members.length)} smaller ${noun}`), members };
  for (const member of members) {
    made.ms += member.ms;
    addChildren(made, member);
  }
  return made;
}

/** The widest first. @param {Frame[]} frames @param {number} leastMs @param {number} size of a bundle */
function bundled(frames, leastMs, size) {
  const sorted = [...frames].sort((a, b) => b.ms - a.ms);
  const row = sorted.filter(({ ms }) => ms >= leastMs);
  for (let start = row.length; start < sorted.length; start += size) {
    const members = sorted.slice(start, start + size);
    if (sum(members.map(({ ms }) => ms)) < leastMs) return [...row, bundle(sorted.slice(start))];
    row.push(bundle(members));
  }
  return row;
}

class FlameGraph {
  #graph = part("#flame");
  #back = /** @type {HTMLButtonElement} */ (part("#zoom-out"));
  /** From the root to the frame that fills the width. @type {Frame[]} */
  #path = [];
  /** Each drawn frame, with the frames above it. @type {Map<Element, Frame[]>} */
  #drawn = new Map();
  #totalMs;

  /** @param {number} totalMs that shares are of, whatever the filter leaves */
  constructor(totalMs) {
    this.#totalMs = totalMs;
    this.#back.onclick = () => this.#zoom(this.#path.slice(0, 1));
    this.#graph.onkeydown = (event) => this.#onKey(event);
    this.#graph.onpointerleave = () => {
      this.#describe(this.#drawn.get(document.activeElement ?? this.#graph) ?? this.#path);
    };
    // A phone changes the height as it scrolls, and that must not take the focus away.
    let width = innerWidth;
    addEventListener("resize", () => {
      if (width !== innerWidth && this.#path.length) this.#draw();
      width = innerWidth;
    });
  }

  /** @param {Frame} root */
  show(root) {
    this.#path = [root];
    this.#draw();
  }

  /** @param {string} title */
  zoomToWorkload(title) {
    const [root] = this.#path;
    const frame = root.children.get(`workload ${title}`);
    if (frame) this.#zoom([root, frame]);
  }

  /** @param {Frame[]} path */
  #zoom(path) {
    this.#path = path;
    this.#draw().focus();
  }

  /** Gives the button of the frame that fills the width. */
  #draw() {
    const path = this.#path;
    const zoomed = path[path.length - 1];
    this.#drawn.clear();
    this.#graph.replaceChildren();
    for (let depth = 1; depth < path.length; depth += 1) this.#place(path.slice(0, depth), 0, 1);
    const button = this.#place(path, 0, 1);
    const leastMs = (zoomed.ms * NARROWEST_PIXELS) / Math.max(this.#graph.clientWidth, 320);
    /** @param {Frame[]} above @param {Frame[]} frames @param {number} left */
    const drawRow = (above, frames, left) => {
      const size = frames === zoomed.members ? BUNDLE_SIZE : Infinity;
      for (const frame of bundled(frames, leastMs, size)) {
        this.#place([...above, frame], left, frame.ms / zoomed.ms);
        if (frame.ms >= leastMs) drawRow([...above, frame], [...frame.children.values()], left);
        left += frame.ms / zoomed.ms;
      }
    };
    drawRow(path, zoomed.members ?? [...zoomed.children.values()], 0);
    this.#back.disabled = path.length === 1;
    button.tabIndex = 0;
    this.#describe(path);
    return button;
  }

  /** @param {Frame[]} path to the frame @param {number} left @param {number} width as fractions */
  #place(path, left, width) {
    const frame = path[path.length - 1];
    const button = element("button", "frame", element("span", "", element("bdi", "", frame.name)));
    button.dataset.kind = frame.kind;
    button.classList.toggle("above", path.length < this.#path.length);
    // A letter or two would only be noise.
    button.classList.toggle("narrow", width * innerWidth < 48);
    button.ariaLabel = `${frame.name}, ${this.#timeAndShare(frame)}`;
    button.style.left = percent(left);
    button.style.width = percent(width);
    // Tab passes the graph in one stop, and the arrow keys move within it.
    button.tabIndex = -1;
    button.onclick = () => this.#zoom(path);
    button.onpointermove = button.onfocus = () => this.#describe(path);
    if (this.#graph.childElementCount < path.length) this.#graph.append(element("div", "frames"));
    this.#graph.children[path.length - 1].append(button);
    this.#drawn.set(button, path);
    return button;
  }

  /** @param {Frame} frame */
  #timeAndShare({ ms }) {
    return `${human(ms)}, ${share(ms / this.#totalMs)} of all`;
  }

  /** @param {Frame[]} path to the frame */
  #describe(path) {
    const frame = path[path.length - 1];
    const isBetween = frame.kind === "step" && frame.name === BETWEEN;
    part("#frame-name").textContent = isBetween ? `${BETWEEN}: ${NO_STEP}` : frame.name;
    const workload = path.slice(0, -1).find(({ kind }) => kind === "workload");
    const within = workload ? `, ${share(frame.ms / workload.ms)} of ${workload.name}` : "";
    part("#frame-time").textContent = this.#timeAndShare(frame) + within;
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const from = /** @type {HTMLElement} */ (event.target);
    const path = this.#drawn.get(from);
    if (!path || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Escape" && this.#path.length > 1) this.#zoom(this.#path.slice(0, -1));
    if (!event.key.startsWith("Arrow")) return;
    event.preventDefault();
    const to = this.#neighbour(from, path, event.key);
    if (!(to instanceof HTMLElement)) return;
    for (const button of this.#drawn.keys()) button.setAttribute("tabindex", button === to ? "0" : "-1");
    to.focus();
  }

  /** @param {Element} button @param {Frame[]} path to its frame @param {string} key */
  #neighbour(button, path, key) {
    if (key === "ArrowLeft") return button.previousElementSibling;
    if (key === "ArrowRight") return button.nextElementSibling;
    const depth = path.length + (key === "ArrowUp" ? -2 : 0);
    const shared = Math.min(depth, path.length - 1);
    const row = this.#graph.children[depth]?.children ?? [];
    return [...row].find((other) => this.#drawn.get(other)?.[shared] === path[shared]);
  }
}
