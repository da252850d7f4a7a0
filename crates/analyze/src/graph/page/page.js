
"use strict";

/** @typedef {number[]} Services The points at which a set starts and stops: 65536 for each protocol, then one for all others. */
/** @typedef {{name: string, tenant: string}} End */
/** @typedef {{name: string, owner: string, place: ?string, tier: string, action: string}} Rule */
/** @typedef {{end: number, name: string, pods: boolean, alone: ?string, egress: number[], ingress: number[]}} Class */
/** @typedef {{name: string, classes: Class[]}} AddressSpace */
/** @typedef {{ends: End[], kinds: (number[] | null)[], services: Services[], spaces: AddressSpace[], rules: Rule[], peers: string[], terms: number[][]}} Data */
/** @typedef {{allowed: boolean, sides: number[], services: Services, pairs: number, example: string}} Verdict */

const PROTOCOLS = ["tcp", "udp", "sctp"];
const PORTS = 65536;
// After the ports come the types and codes of ICMP and of ICMPv6, and then one point for all other protocols.
const ICMP = ["icmp", "icmp6"];
const PORTLESS = 5 * PORTS;
const ALL = [0, PORTLESS + 1];
const CELL = 16;
const MOST_PAIRS = 2500;
const FONT = "12px system-ui, sans-serif";

/** @param {string} id */
const element = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
/** @param {string} id */
const input = (id) => /** @type {HTMLInputElement} */ (element(id));

/** @type {[Data, number[]]} */
const [data, cells] = JSON.parse(element("data").textContent ?? "");
const view = element("view");
const canvas = /** @type {HTMLCanvasElement} */ (element("matrix"));
const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));

/** Pods come first, by tenant and then by name, with `ns-9` before `ns-10`. */
const order = (() => {
  const pods = new Set(data.spaces.flatMap((space) => space.classes.filter(({ pods }) => pods).map(({ end }) => end)));
  const { compare } = new Intl.Collator("en", { numeric: true });
  const { ends } = data;
  const sorted = [...pods].sort((a, b) => compare(ends[a].tenant, ends[b].tenant) || compare(ends[a].name, ends[b].name));
  return sorted.concat([...ends.keys()].filter((end) => !pods.has(end)));
})();

/** The ends that pass the filters, and each kind of cell's shade under them. */
const shown = { rows: [0], columns: [0], shades: [""], size: CELL, margin: 0 };
/** @type {?number[]} */
let chosen = null;

/** @param {Services} set @param {number} point */
const contains = (set, point) => set.filter((edge) => edge <= point).length % 2 === 1;

/** @param {Services} a @param {Services} b @param {(a: boolean, b: boolean) => boolean} keeps */
function combine(a, b, keeps) {
  /** @type {Services} */
  const points = [];
  for (let i = 0, j = 0; i < a.length || j < b.length; ) {
    const at = Math.min(a[i] ?? Infinity, b[j] ?? Infinity);
    i += Number(a[i] === at);
    j += Number(b[j] === at);
    if (keeps(i % 2 === 1, j % 2 === 1) !== (points.length % 2 === 1)) points.push(at);
  }
  return points;
}

/** @typedef {(a: Services, b: Services) => Services} Operator */
/** @type {Operator} */
const and = (a, b) => combine(a, b, (left, right) => left && right);
/** @type {Operator} */
const or = (a, b) => combine(a, b, (left, right) => left || right);
/** @type {Operator} */
const minus = (a, b) => combine(a, b, (left, right) => left && !right);

/** @param {Services} set */
function describe(set) {
  if (set.length === 0) return "none";
  if (minus(ALL, set).length === 0) return "all";
  const words = PROTOCOLS.flatMap((name, index) => {
    const own = and(set, [index * PORTS, (index + 1) * PORTS]).map((point) => point - index * PORTS);
    return own.filter((_, at) => at % 2 === 0).map((first, at) => {
      const last = own[2 * at + 1] - 1;
      if (last - first === PORTS - 1) return name;
      return first === last ? `${name}/${first}` : `${name}/${first}-${last}`;
    });
  });
  if (!contains(set, PORTLESS)) return words.concat(describeIcmp(set)).join(", ");
  const exceptions = describeIcmp(minus(ALL, set));
  return words.concat(exceptions.length === 0 ? "portless" : `portless except ${exceptions.join(" and ")}`).join(", ");
}

/** @param {Services} set */
function describeIcmp(set) {
  const span = (/** @type {number} */ first, /** @type {number} */ last) => (first === last ? first : `${first}-${last}`);
  return ICMP.flatMap((name, index) => {
    const own = and(set, [(3 + index) * PORTS, (4 + index) * PORTS]).map((point) => point - (3 + index) * PORTS);
    const words = [];
    for (let at = 0; at < own.length; at += 2) {
      // A run is some codes of one type, then whole types, and then some codes again.
      for (let first = own[at], end = own[at + 1], next; first < end; first = next) {
        const wholeTypes = first % 256 === 0 && end - first >= 256;
        next = wholeTypes ? end & ~255 : Math.min(end, (first | 255) + 1);
        if (next - first === PORTS) words.push(name);
        else if (wholeTypes) words.push(`${name}/${span(first >> 8, (next - 1) >> 8)}`);
        else words.push(`${name}/${first >> 8}/${span(first & 255, (next - 1) & 255)}`);
      }
    }
    return words;
  });
}

/** The services that the port filter asks about, or null if it cannot be read. */
function wanted() {
  const text = input("port").value.trim().toLowerCase();
  if (text === "") return ALL;
  const ping = new Map([["icmp", 3 * PORTS + 8 * 256], ["icmp6", 4 * PORTS + 128 * 256]]).get(text);
  if (ping !== undefined) return [ping, ping + 1];
  const [, name = "tcp", port] = /^(?:(tcp|udp|sctp)\/)?(\d+)$/.exec(text) ?? [];
  const point = PROTOCOLS.indexOf(name) * PORTS + Number(port);
  return Number(port) < PORTS ? [point, point + 1] : null;
}

/** Divides services by the rule that decides one side. -1 is none.
 * @param {number[]} terms @param {number} peer @param {Services} open */
function decide(terms, peer, open) {
  /** @type {[number, Services][]} */
  const decisions = [];
  /** @type {Services} */
  let passed = [];
  let tier = "";
  for (const [number, peers, services] of terms.map((term) => data.terms[term])) {
    if (!((parseInt(data.peers[peers][peer >> 2], 16) >> (peer & 3)) & 1)) continue;
    const rule = data.rules[number];
    if (rule.tier !== tier) [tier, open, passed] = [rule.tier, or(open, passed), []];
    const taken = and(open, data.services[services]);
    open = minus(open, taken);
    if (rule.action === "Pass") passed = or(passed, taken);
    else decisions.push([number, taken]);
  }
  decisions.push([-1, or(open, passed)]);
  return decisions.filter(([, services]) => services.length > 0);
}

/** The pairs of classes in a cell.
 * @param {number} client @param {number} server */
function* pairs(client, server) {
  for (const { name, classes } of data.spaces) {
    const [from, to] = [client, server].map((end) => classes.flatMap((candidate, index) => (candidate.end === end ? [index] : [])));
    for (const a of from) {
      for (const b of to) {
        const [one, other] = [classes[a], classes[b]];
        if ((one.pods || other.pods) && (one.alone === null || one.alone !== other.alone)) yield { name, a, b, one, other };
      }
    }
  }
}

/** @param {number} client @param {number} server */
function verdicts(client, server) {
  /** @type {Map<string, Verdict>} */
  const found = new Map();
  const denies = (/** @type {number} */ rule) => data.rules[rule]?.action === "Deny";
  let count = 0;
  for (const { name, a, b, one, other } of pairs(client, server)) {
    if (++count > MOST_PAIRS) break;
    const example = `${one.name} → ${other.name}${data.spaces.length > 1 ? `, ${name}` : ""}`;
    const seen = new Set();
    for (const [egress, part] of decide(one.egress, b, wanted() ?? ALL)) {
      /** @type {[number, Services][]} */
      const rest = denies(egress) ? [[-1, part]] : decide(other.ingress, a, part);
      for (const [ingress, services] of rest) {
        const sides = denies(ingress) ? [-1, ingress] : [egress, ingress];
        const verdict = found.get(`${sides}`) ?? { allowed: !sides.some(denies), sides, services: [], pairs: 0, example };
        verdict.services = or(verdict.services, services);
        verdict.pairs += Number(!seen.has(verdict));
        seen.add(verdict);
        found.set(`${sides}`, verdict);
      }
    }
  }
  return { count, list: [...found.values()].sort((a, b) => Number(b.allowed) - Number(a.allowed) || b.pairs - a.pairs) };
}

/** Names only ever become text nodes.
 * @param {HTMLElement} parent @param {string} tag @param {string} text */
function add(parent, tag, text = "") {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  return child;
}

function explain() {
  if (chosen === null) return;
  const [client, server] = chosen;
  const detail = element("detail");
  const kind = data.kinds[cells[client * data.ends.length + server]];
  const { count, list } = verdicts(client, server);
  detail.replaceChildren();
  add(detail, "h2", `${data.ends[client].name} → ${data.ends[server].name}`);
  add(detail, "p", kind ? `Open for some pair: ${describe(data.services[kind[0]])}` : "Policy has no say between these.");
  if (kind) add(detail, "p", `Open for every pair: ${describe(data.services[kind[1]])}`);
  if (count > MOST_PAIRS) add(detail, "p", `The rules below are those of the first ${MOST_PAIRS} pairs.`);
  for (const { allowed, sides, services, pairs, example } of list) {
    const section = add(detail, "section");
    section.className = allowed ? "allowed" : "denied";
    add(add(section, "p"), "b", `${allowed ? "Allowed" : "Denied"}: ${describe(services)}`);
    if (sides.every((rule) => rule < 0)) add(section, "p", "No rule decides");
    for (const rule of sides.filter((rule) => rule >= 0).map((number) => data.rules[number])) {
      add(add(section, "p", rule.name), "small", `${rule.tier} tier, ${rule.owner}${rule.place ? `, ${rule.place}` : ""}`);
    }
    if (count > 1) add(section, "small", `${pairs} of ${Math.min(count, MOST_PAIRS)} pairs, such as ${example}`);
  }
}

/** @param {number} client @param {number} server */
const shade = (client, server) => shown.shades[cells[client * data.ends.length + server]];

function filter() {
  const services = wanted() ?? ALL;
  input("port").setAttribute("aria-invalid", String(wanted() === null));
  shown.shades = data.kinds.map((kind) => {
    if (!kind) return "";
    const [any, every] = kind.map((set) => and(data.services[set], services));
    if (any.length === 0) return "none";
    if (minus(any, every).length > 0) return "some";
    return minus(services, every).length === 0 ? "all" : "ports";
  });
  const [rows, columns] = ["clients", "servers"].map((id) => {
    const text = input(id).value.trim().toLowerCase();
    return order.filter((end) => `${data.ends[end].name}\n${data.ends[end].tenant}`.toLowerCase().includes(text));
  });
  /** @type {(row: number, column: number) => boolean} */
  const open = (row, column) => !["", "none"].includes(shade(row, column));
  const keepsAll = !input("busy").checked;
  shown.rows = rows.filter((row) => keepsAll || columns.some((column) => open(row, column)));
  shown.columns = columns.filter((column) => keepsAll || rows.some((row) => open(row, column)));
  const count = shown.rows.reduce((sum, row) => sum + shown.columns.filter((column) => open(row, column)).length, 0);
  element("status").textContent = `${shown.rows.length} clients, ${shown.columns.length} servers, ${count} cells open`;
  arrange();
  explain();
}

function arrange() {
  pen.font = FONT;
  const widths = [...shown.rows, ...shown.columns].map((end) => pen.measureText(data.ends[end].name).width);
  shown.margin = Math.ceil(Math.min(220, widths.reduce((a, b) => Math.max(a, b), 40))) + 12;
  const fitting = Math.min((view.clientWidth - shown.margin) / shown.columns.length, (view.clientHeight - shown.margin) / shown.rows.length);
  shown.size = Math.min(2 * CELL, input("fit").checked ? fitting : Math.max(CELL, Math.floor(fitting)));
  element("extent").style.width = `${shown.margin + shown.size * shown.columns.length}px`;
  element("extent").style.height = `${shown.margin + shown.size * shown.rows.length}px`;
  draw();
}

/** The ends in sight along one axis, each with where it starts.
 * @param {number[]} ends @param {number} scroll @param {number} length */
function inSight(ends, scroll, length) {
  const first = Math.floor(scroll / shown.size);
  const some = ends.slice(first, first + Math.ceil(length / shown.size) + 1);
  return some.map((end, at) => ({ end, place: first + at, start: shown.margin + (first + at) * shown.size - scroll }));
}

function draw() {
  const { size, margin } = shown;
  const extent = element("extent");
  const [width, height] = [Math.min(view.clientWidth, extent.offsetWidth), Math.min(view.clientHeight, extent.offsetHeight)];
  [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
  [canvas.style.width, canvas.style.height] = [`${width}px`, `${height}px`];
  pen.scale(devicePixelRatio, devicePixelRatio);
  const [rows, columns] = [inSight(shown.rows, view.scrollTop, height), inSight(shown.columns, view.scrollLeft, width)];
  const side = size > 5 ? size - 1 : size;
  // What is open goes on top, so that it shows where cells are smaller than a pixel.
  for (const name of ["none", "ports", "some", "all"]) {
    pen.fillStyle = getComputedStyle(view).getPropertyValue(`--${name}`);
    for (const row of rows) {
      for (const column of columns) {
        if (shade(row.end, column.end) === name) pen.fillRect(column.start, row.start, side, side);
      }
    }
  }
  const [row, column] = [rows, columns].map((axis, at) => axis.find((entry) => entry.end === chosen?.[at]));
  pen.lineWidth = 2;
  if (row && column) pen.strokeRect(column.start - 1, row.start - 1, side + 2, side + 2);
  pen.clearRect(0, 0, width, margin - 1);
  pen.clearRect(0, 0, margin - 1, height);
  pen.fillStyle = "#1c2329";
  pen.textBaseline = "middle";
  [rows, columns].forEach((axis, at) => {
    if (at === 1) pen.rotate(-Math.PI / 2);
    pen.textAlign = at === 1 ? "left" : "right";
    for (const { end, start } of axis.filter((entry) => entry.place % Math.ceil(13 / size) === 0 && entry.start + size / 2 >= margin)) {
      pen.font = end === chosen?.[at] ? `bold ${FONT}` : FONT;
      pen.fillText(data.ends[end].name, at === 1 ? 5 - margin : margin - 5, start + size / 2, margin - 7);
    }
  });
}

/** @param {MouseEvent} event */
function cellAt(event) {
  const box = canvas.getBoundingClientRect();
  const [x, y] = [event.clientX - box.left - shown.margin, event.clientY - box.top - shown.margin];
  const cell = [shown.rows[Math.floor((y + view.scrollTop) / shown.size)], shown.columns[Math.floor((x + view.scrollLeft) / shown.size)]];
  return x >= 0 && y >= 0 && cell.every((end) => end !== undefined) ? cell : null;
}

/** @param {?number[]} cell */
function choose(cell) {
  chosen = cell ?? chosen;
  draw();
  explain();
}

/** @param {KeyboardEvent} event */
function step(event) {
  const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[event.key];
  if (!move || shown.rows.length === 0 || shown.columns.length === 0) return;
  event.preventDefault();
  const [row, column] = [shown.rows, shown.columns].map((axis, at) => Math.max(0, Math.min(axis.length - 1, axis.indexOf(chosen?.[at] ?? -1) + move[at])));
  /** @type {(scroll: number, place: number, length: number) => number} */
  const reveal = (scroll, place, length) => Math.min(place * shown.size, Math.max(scroll, shown.margin + (place + 1) * shown.size - length));
  view.scrollTo(reveal(view.scrollLeft, column, view.clientWidth), reveal(view.scrollTop, row, view.clientHeight));
  choose([shown.rows[row], shown.columns[column]]);
}

for (const id of ["clients", "servers", "port", "busy", "fit"]) input(id).addEventListener("input", filter);
canvas.addEventListener("click", (event) => choose(cellAt(event)));
canvas.addEventListener("mousemove", (event) => {
  canvas.title = cellAt(event)?.map((end) => data.ends[end].name).join(" → ") ?? "";
});
view.addEventListener("keydown", step);
view.addEventListener("scroll", draw);
new ResizeObserver(arrange).observe(view);
filter();
