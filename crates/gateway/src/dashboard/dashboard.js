// @ts-check
// Whatever comes from the cluster goes into the page as a text node, or onto the canvas. Nothing is parsed as HTML.
// The messages are those of proto/muster/v1/insight.proto.

/** @typedef {{kind: string, namespace: string, name: string}} Reference */
/** @typedef {{subCluster: string, position: number, length: number}} QueuePlace */
/** @typedef {{id: number, subject: Reference, priority: number, waiting: number, queue?: QueuePlace, message: string}} Unit */
/** @typedef {{gpus: number, cpus: number}} Amounts */
/** @typedef {{name: string, subCluster: string, rack: string, cordoned: boolean, capacity: Amounts, used: Amounts, shares: {unit: number, gpus: number}[]}} Machine */
/** @typedef {{nodes: Machine[], units: Unit[], shards: {name: string, subClusters: string[], deciding: number, decided: string}[]}} Overview */
/** @typedef {{rule: string, nodes: number}} Exclusion */
/**
 * @typedef {{subject: Reference, verdict: string, message: string, queue?: QueuePlace, nodes: number,
 *   members: {group: string, needed: number, missing: number, waiting: number, placed: number}[],
 *   exclusions: Exclusion[], nearest?: {key: string, value: string, needed: number, fits: number, exclusions: Exclusion[]},
 *   holders: {subject?: Reference, pods: number, priority: number, reserved: boolean}[], suggestions: string[],
 *   placements: {group: string, node: string, pods: number}[], timeline: {time: string, reason: string, message: string}[]}} Explanation
 */
/** @typedef {Node | string | number} Content */

const REFRESH_MS = 2000;
const MOST_ROWS = 200;
const [FREE, OTHER] = ["#8883", "#888"];

const [main, trouble, enter, leave, find] = ["main", "#trouble", "#enter", "#leave", "#find"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
let byGang = true;
let timer = 0;
let visit = 0;

/** @type {(tag: string, style: string, ...children: Content[]) => HTMLElement} */
function element(tag, style, ...children) {
  const made = Object.assign(document.createElement(tag), { className: style });
  made.append(...children.map((child) => (typeof child === "number" ? child.toLocaleString("en") : child)));
  return made;
}

/** @type {(title: string, style: string, ...children: Content[]) => HTMLElement} */
const card = (title, style, ...children) => element("section", `card ${style}`, element("h2", "", title), ...children);

/** @type {(headings: string[], rows: Content[][], otherwise?: string) => HTMLElement} */
function table(headings, rows, otherwise = "") {
  if (rows.length === 0) return element("p", "faint", otherwise);
  /** @type {(tag: string, cells: Content[]) => HTMLElement} */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const shown = element("table", "", row("th", headings), ...rows.slice(0, MOST_ROWS).map((cells) => row("td", cells)));
  return rows.length > MOST_ROWS ? element("div", "", shown, element("p", "faint", `and ${rows.length - MOST_ROWS} more`)) : shown;
}

/** @type {(subject: Reference) => string} */
const address = (subject) => `#${new URLSearchParams(subject)}`;
/** @type {(subject: Reference) => HTMLElement} */
const link = (subject) => Object.assign(element("a", "", `${subject.namespace}/${subject.name}`), { href: address(subject) });
/** @type {<T>(items: T[], amount: (item: T) => number) => number} */
const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
/** @type {(a: string, b: string) => number} */
const naturally = new Intl.Collator("en", { numeric: true }).compare;

/** A unit keeps its colour from one refresh to the next. @type {(unit: Unit) => string} */
function colour({ subject }) {
  const hash = [...`${subject.namespace}/${subject.name}`].reduce((it, letter) => (it * 31 + letter.charCodeAt(0)) % 9973, 7);
  return `oklch(${0.6 + (hash % 3) * 0.08} 0.15 ${(hash * 137.5) % 360})`;
}

/** A node's bands from the bottom up, each a share of its height and a colour. @type {(node: Machine, units: Map<number, Unit>) => [number, string][]} */
function bands({ capacity, used, shares }, units) {
  if (capacity.gpus === 0) return [[used.cpus / (capacity.cpus || 1), OTHER]];
  if (!byGang) return [[used.gpus / capacity.gpus, used.gpus < capacity.gpus ? "#e8a33d" : "#3b6fe0"]];
  /** @type {[number, string][]} */
  const known = shares.map((share) => [share.gpus / capacity.gpus, colour(/** @type {Unit} */ (units.get(share.unit)))]);
  return [...known, [(used.gpus - sum(shares, (share) => share.gpus)) / capacity.gpus, OTHER]];
}

/** Racks flow like words, and their nodes shrink as the cluster grows. @type {(canvas: HTMLCanvasElement, overview: Overview) => void} */
function drawMap(canvas, { nodes, units: all }) {
  const units = new Map(all.map((unit) => [unit.id, unit]));
  const sorted = nodes.toSorted((a, b) => naturally(a.subCluster, b.subCluster) || naturally(a.rack, b.rack) || naturally(a.name, b.name));
  const racks = Map.groupBy(sorted, (node) => [node.subCluster, node.rack || "no rack"].filter(Boolean).join(" / "));
  const [width, size] = [canvas.clientWidth, Math.max(8, Math.min(34, Math.floor(Math.sqrt(250000 / nodes.length))))];
  const [step, caption, gap] = [size + (size > 12 ? 3 : 1), 16, size > 12 ? 16 : 8];
  /** @type {{node: Machine, x: number, y: number}[]} */
  const cells = [];
  /** @type {[string, number, number, number][]} */
  const captions = [];
  let [x, y, tallest] = [0, 0, 0];
  for (const [name, members] of racks) {
    const columns = Math.min(members.length, Math.floor(width / step), members.length > 64 ? Infinity : size > 12 ? 8 : 10);
    const room = Math.max(columns * step, 40);
    if (x > 0 && x + room > width) [x, y, tallest] = [0, y + tallest + gap / 2, 0];
    captions.push([name, x, y + 11, room]);
    members.forEach((node, at) => cells.push({ node, x: x + (at % columns) * step, y: y + caption + Math.floor(at / columns) * step }));
    [x, tallest] = [x + room + gap, Math.max(tallest, caption + Math.ceil(members.length / columns) * step)];
  }
  const scale = Math.min(devicePixelRatio, 16000 / (y + tallest));
  Object.assign(canvas, { width: width * scale, height: (y + tallest) * scale });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  pen.scale(scale, scale);
  Object.assign(pen, { font: "11px system-ui, sans-serif", fillStyle: OTHER });
  captions.forEach((it) => pen.fillText(...it));
  for (const { node, x, y } of cells) {
    Object.assign(pen, { globalAlpha: node.cordoned ? 0.35 : 1, fillStyle: FREE }).fillRect(x, y, size, size);
    let free = size;
    for (const [share, fillStyle] of bands(node, units)) {
      const height = Math.min(free, share * size);
      free -= height;
      Object.assign(pen, { fillStyle }).fillRect(x, y + free, size, height);
    }
  }
  /** @type {(event: MouseEvent) => [Machine | undefined, Reference[]]} */
  const under = ({ offsetX, offsetY }) => {
    const node = cells.find(({ x, y }) => x <= offsetX && offsetX < x + step && y <= offsetY && offsetY < y + step)?.node;
    return [node, node?.shares.flatMap((share) => units.get(share.unit)?.subject ?? []) ?? []];
  };
  canvas.onmousemove = (event) => {
    const [node, users] = under(event);
    const heading = node && `${node.name}: ${node.used.gpus} of ${node.capacity.gpus} GPUs${node.cordoned ? ", cordoned" : ""}`;
    canvas.title = [heading ?? "", ...users.map((it) => `${it.namespace}/${it.name}`)].join("\n");
    canvas.style.cursor = users.length > 0 ? "pointer" : "";
  };
  canvas.onclick = (event) => under(event)[1].slice(0, 1).forEach((subject) => (location.hash = address(subject)));
}

/** @type {(overview: Overview) => HTMLElement} */
function legend({ nodes, units }) {
  /** @type {(background: string, ...label: Content[]) => HTMLElement} */
  const entry = (background, ...label) => {
    const swatch = element("i", "");
    swatch.style.background = background;
    return element("span", "", swatch, ...label);
  };
  const shares = Map.groupBy(nodes.flatMap((node) => node.shares), (share) => share.unit);
  const users = units.map((unit) => ({ unit, gpus: sum(shares.get(unit.id) ?? [], (share) => share.gpus) }));
  const largest = users.filter((it) => it.gpus > 0).sort((a, b) => b.gpus - a.gpus).slice(0, 12);
  const entries = byGang
    ? largest.map(({ unit, gpus }) => entry(colour(unit), link(unit.subject), element("span", "faint", " ", gpus)))
    : [entry("#3b6fe0", "all GPUs in use"), entry("#e8a33d", "some in use")];
  return element("div", "legend", ...entries, entry(OTHER, byGang ? "not yours to see, or CPUs" : "CPUs"), entry(FREE, "free"));
}

/** @type {(overview: Overview) => void} */
function showOverview(overview) {
  const { nodes, units, shards } = overview;
  const waiting = units.filter((unit) => unit.waiting > 0);
  const figures = Object.entries({
    nodes: nodes.length,
    GPUs: sum(nodes, (node) => node.capacity.gpus),
    "GPUs in use": sum(nodes, (node) => node.used.gpus),
    "GPU nodes wholly free": nodes.filter((node) => node.capacity.gpus > 0 && node.used.gpus === 0 && !node.cordoned).length,
    "pods waiting": sum(waiting, (unit) => unit.waiting),
  });
  const modes = ["By gang", "By GPU use"].map((label, index) =>
    Object.assign(element("button", "", label), {
      ariaPressed: String(byGang === (index === 0)),
      onclick: () => ((byGang = index === 0), showOverview(overview)),
    }),
  );
  const canvas = Object.assign(document.createElement("canvas"), { role: "img", ariaLabel: `A map of ${nodes.length} nodes` });
  const map = nodes.length > 0 ? [canvas, legend(overview)] : [element("p", "faint", "There are no nodes that you may list.")];
  const queue = waiting.map((it) => [it.queue?.position ?? "–", link(it.subject), it.queue ? it.queue.subCluster || "default" : "–", it.priority, it.waiting, it.message]);
  const served = shards.map((it) => [it.name, it.subClusters.map((name) => name || "default").join(", ") || "all", it.deciding, Number(it.decided)]);
  const scrolled = scrollY;
  main.replaceChildren(
    element("section", "card wide figures", ...figures.map(([label, value]) => element("div", "", element("b", "", value), label))),
    element("section", "card wide", element("div", "bar", element("h2", "", "Racks"), ...modes), ...map),
    card("Queues", "wide", table(["Place", "Name", "Sub-cluster", "Priority", "Pods", "Why it waits"], queue, "Nothing that you may read is waiting.")),
    card("Shards", "wide", table(["Name", "Sub-clusters", "Deciding", "Decided"], served, "There are no shards that you may list.")),
  );
  if (nodes.length > 0) drawMap(canvas, overview);
  scrollTo(0, scrolled);
}

/** @type {(explanation: Explanation) => void} */
function showExplanation({ subject, message, queue, nodes, members, exclusions, nearest, holders, suggestions, placements, timeline }) {
  /** @type {(title: string, headings: string[], rows: Content[][]) => HTMLElement[]} */
  const section = (title, headings, rows) => (rows.length > 0 ? [card(title, "", table(headings, rows))] : []);
  const place = queue ? `, number ${queue.position} of ${queue.length} in the queue of ${queue.subCluster || "the default sub-cluster"}` : "";
  const heading = [element("h1", "", `${subject.namespace}/${subject.name}`), element("div", "faint", subject.kind, place), element("p", "", message)];
  const domain = nearest ? [[`${nearest.key} = ${nearest.value}`, `${nearest.fits} of ${nearest.needed}`, nearest.exclusions.map((it) => it.rule).join(", ")]] : [];
  main.replaceChildren(
    element("section", "card wide", ...heading),
    ...(suggestions.length > 0 ? [card("It would fit now if you were to", "wide", element("ol", "", ...suggestions.map((it) => element("li", "", it))))] : []),
    ...section("Members", ["Group", "Needs", "Missing", "Waiting", "Placed"], members.map((it) => [it.group, it.needed, it.missing, it.waiting, it.placed])),
    ...section("Nearest domain", ["Domain", "Fits", "Then lacks"], domain),
    ...section(`What rules out the ${nodes} nodes`, ["Rule", "Nodes"], exclusions.map((it) => [it.rule, it.nodes])),
    ...section("What holds the room", ["Name", "Pods", "Priority"], holders.map((it) => it.subject
      ? [element("span", "", link(it.subject), it.reserved ? " (kept for it)" : ""), it.pods, it.priority]
      : ["others", it.pods, ""])),
    ...section("Nodes", ["Group", "Node", "Pods"], placements.map((it) => [it.group, it.node, it.pods])),
    card("Timeline", "wide", table(["Time", "What", ""], timeline.map((it) => [new Date(it.time).toLocaleString(), it.reason, it.message]))),
  );
}

/** Shows what the address asks for, and goes on doing so. */
async function refresh() {
  clearTimeout(timer);
  const [mine, route] = [++visit, new URLSearchParams(location.hash.slice(1))];
  if (route.has("token")) {
    sessionStorage.setItem("token", route.get("token") ?? "");
    route.delete("token");
    history.replaceState(null, "", `#${route}`);
  }
  const token = sessionStorage.getItem("token");
  [enter.hidden, leave.hidden, find.hidden] = [Boolean(token), !token, !token];
  if (!token) return main.replaceChildren();
  try {
    const response = await fetch(`api/${route.has("name") ? "explain" : "survey"}?${route}`, { headers: { authorization: `Bearer ${token}` } });
    const text = await response.text();
    if (mine !== visit) return;
    if (response.status === 401) signIn(null);
    if (response.status >= 400 && response.status < 500) main.replaceChildren();
    if (!response.ok) throw new Error(text);
    (route.has("name") ? showExplanation : showOverview)(JSON.parse(text));
    trouble.hidden = true;
  } catch (error) {
    Object.assign(trouble, { hidden: false, textContent: error instanceof Error ? error.message : String(error) });
  }
  if (mine === visit && !document.hidden) timer = setTimeout(refresh, REFRESH_MS);
}

/** @type {(token: string | null) => void} */
function signIn(token) {
  if (token) sessionStorage.setItem("token", token.trim());
  else sessionStorage.removeItem("token");
  refresh();
}

/** @type {(form: HTMLElement, act: (text: string) => void) => void} */
function onSubmit(form, act) {
  form.onsubmit = (event) => {
    event.preventDefault();
    const input = /** @type {HTMLInputElement} */ (form.querySelector("input"));
    act(input.value.trim());
    input.value = "";
  };
}

onSubmit(enter, signIn);
onSubmit(find, (text) => {
  const [name, namespace = "default"] = text.split("/").reverse();
  location.hash = address({ kind: "", namespace, name });
});
leave.onclick = () => signIn(null);
onhashchange = document.onvisibilitychange = refresh;
refresh();
