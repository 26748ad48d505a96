// Classify: sends files one by one, and shows the answers as the server has them.

import { OFFLINE, Refusal, ask, byId, explain, fill, keepAsking, pause, store, stored } from "./shared.js";

const MAX_BYTES = 200 * 1024 ** 2;
const SENDERS = 4;

const filters = stored("filters", { label: "", kind: "", pages: 1 });
let waiting = [];
let sending = 0;
let lastNumber = 0;
let lastAsked = 0;
// The files added since the senders were last idle. The server knows only of those that have arrived.
let inTransit = {};

const isShown = () => byId("classify").offsetParent !== null;
const say = (message) => (byId("classify-problem").textContent = message);

async function refresh() {
  const asked = ++lastAsked;
  try {
    const regions = await (await ask("batch/view", { ...filters, ...inTransit })).json();
    if (asked !== lastAsked) return;
    if (byId("classify-problem").textContent === OFFLINE) say("");
    if (!regions.count && stored("has-batch")) say("These images are no longer here. Add them again.");
    store("has-batch", Boolean(regions.count));
    fill(regions);
  } catch (error) {
    say(explain(error));
  }
}

function add(namedFiles) {
  say("");
  for (const [name, file] of namedFiles) {
    lastNumber = Math.max(lastNumber + 1, Date.now() * 1000);
    waiting.push({ name, file, number: lastNumber });
    inTransit = { since: inTransit.since ?? lastNumber, coming: (inTransit.coming ?? 0) + 1 };
  }
  while (sending < SENDERS && waiting.length) sendAll();
  if (sending) refresh();
}

async function sendAll() {
  sending++;
  while (waiting.length) {
    const next = waiting.shift();
    byId("sending").textContent = `Sending: ${waiting.length + sending} to go. Keep this page open.`;
    await send(next);
  }
  if (--sending) return;
  inTransit = {};
  byId("sending").textContent = "";
  refresh();
}

async function send({ name, file, number }) {
  const body = file.size > MAX_BYTES ? null : await file.arrayBuffer().catch(() => null);
  for (;;) {
    try {
      return await ask(`batch/files/${number}`, { name, size: file.size }, { method: "POST", body });
    } catch (error) {
      say(explain(error));
      if (error instanceof Refusal) return (waiting = []);
      await pause(1000);
    }
  }
}

async function filesIn(entry) {
  const promised = (call) => new Promise((resolve) => call(resolve, () => resolve(null)));
  if (entry.isFile) return [[entry.fullPath.slice(1), (await promised(entry.file.bind(entry))) ?? new Blob()]];
  const reader = entry.createReader();
  const children = [];
  for (let some; (some = await promised(reader.readEntries.bind(reader)))?.length; ) children.push(...some);
  children.sort((first, second) => (first.name < second.name ? -1 : 1));
  return (await Promise.all(children.filter((child) => !child.name.startsWith(".")).map(filesIn))).flat();
}

const named = (files) => [...files].map((file) => [file.webkitRelativePath || file.name, file]);

async function download() {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(await (await ask("batch/predictions.csv", inTransit)).blob());
  link.download = "predictions.csv";
  link.click();
}

async function clear() {
  waiting = [];
  while (sending) await pause(50);
  await ask("batch/clear", {}, { method: "POST" });
  lastAsked++;
  store("has-batch", false);
  filter({ label: "", kind: "", pages: 1 });
}

function filter(changes) {
  store("filters", Object.assign(filters, changes));
  refresh();
}

export function start() {
  const actions = { download, clear, more: async () => filter({ pages: filters.pages + 1 }) };
  byId("classify").addEventListener("click", (event) => {
    actions[event.target.dataset.do]?.().catch((error) => say(explain(error)));
  });
  byId("class-filter").addEventListener("change", (event) => filter({ label: event.target.value, pages: 1 }));
  byId("kind-filter").addEventListener("change", (event) => filter({ kind: event.target.value, pages: 1 }));
  document.addEventListener("change", (event) => {
    if (!event.target.matches("#upload input")) return;
    add(named(event.target.files));
    event.target.value = "";
  });
  document.addEventListener("paste", (event) => isShown() && add(named(event.clipboardData.files)));
  document.addEventListener("shot", async (event) => add([["webcam.png", await (await fetch(event.detail)).blob()]]));
  document.addEventListener("dragover", (event) => event.preventDefault());
  document.addEventListener("drop", async (event) => {
    event.preventDefault();
    if (!isShown()) return;
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = items.map((item) => (item.webkitGetAsEntry() ? filesIn(item.webkitGetAsEntry()) : named([item.getAsFile()])));
    const files = (await Promise.all(found)).flat();
    files.length ? add(files) : say("There are no files in what was dropped.");
  });
  addEventListener("beforeunload", (event) => sending && event.preventDefault());
  keepAsking(refresh, () => (sending || byId("count").querySelector("progress") ? 300 : 1000));
}
