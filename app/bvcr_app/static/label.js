// Label and adapt. Each action joins a queue that outlasts a reload, and is sent until the server has it.

import { pick, startPicker } from "./picker.js";
import { ask, byId, explain, fill, keepAsking, newId, pause, store, stored } from "./shared.js";

const KEYS = { ArrowRight: "→", ArrowLeft: "←" };

const place = stored("place", { view: "one", chosen: "", pages: 1 });
const queue = stored("queue", []);
let isSending = false;
let lastAsked = 0;
let mayDeal = true;
let trouble = "";

const offer = () => byId("hand").querySelector(".offer");
const say = (message) => (byId("label-problem").textContent = message);

function report(message) {
  if (message || byId("label-problem").textContent === trouble) say(message);
  trouble = message;
}

// The images on show change only after the user's own action, and never under their fingers.
async function refresh() {
  const asked = ++lastAsked;
  try {
    const regions = await (await ask("labels/view", place)).json();
    if (asked !== lastAsked) return;
    if (!queue.length) report("");
    if (!mayDeal && offer()) delete regions.hand;
    if (!mayDeal && byId("sheet-cards").querySelector("fieldset")) delete regions["sheet-cards"];
    if (byId("picker").open) delete regions["picker-list"];
    if (queue.length) delete regions["sheet-cards"];
    mayDeal = queue.length > 0;
    fill(regions);
    queue.forEach(takeFromHand);
  } catch (error) {
    if (!queue.length) report(explain(error));
  }
}

function takeFromHand({ changes = {} }) {
  for (const image of Object.keys(changes)) {
    const answered = byId("hand").querySelector(`[data-image="${image}"]`);
    if (answered) byId("hand").filledWith = null;
    answered?.remove();
  }
}

function act(action) {
  say("");
  queue.push({ id: newId(), ...action });
  store("queue", queue);
  takeFromHand(action);
  sendAll();
}

async function sendAll() {
  if (isSending) return;
  isSending = true;
  while (queue.length) {
    try {
      const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(queue[0]) };
      const { refusal } = await (await ask("labels/act", {}, options)).json();
      queue.shift();
      store("queue", queue);
      refusal ? say(refusal) : report("");
      mayDeal = true;
      await refresh();
    } catch (error) {
      report(`${queue.length} not saved yet. ${explain(error)}`);
      await pause(1000);
    }
  }
  isSending = false;
}

function answer(card, { label = "", name }) {
  const changes = { [card.dataset.image]: [card.dataset.was, label] };
  act(name === undefined ? { do: "label", changes } : { do: "add-class", name, changes });
}

function show(view, chosen = "", pages = 1) {
  store("place", Object.assign(place, { view, chosen, pages }));
  for (const button of byId("label").querySelectorAll("nav button")) {
    button.ariaPressed = button.dataset.view === view;
    byId(button.dataset.view).hidden = button.dataset.view !== view;
  }
  for (const id of ["hand", "sheet-cards"]) fill({ [id]: "" });
  mayDeal = true;
  refresh();
}

function onClick(event) {
  const button = event.target.closest("button");
  if (!button) return;
  const { view, chosen, label, do: action } = button.dataset;
  const card = button.closest("[data-image]");
  if (event.detail > 1 && (card || button.form)) {
    event.preventDefault();
    return say("A double click counts once.");
  }
  if (view) {
    show(view, chosen);
    byId("work").scrollIntoView({ block: "nearest" });
  } else if (label !== undefined) answer(card, { label });
  else if (action === "pick") pick((choice) => answer(card, choice));
  else if (action === "more") show(place.view, place.chosen, place.pages + 1);
  else if (action) act({ do: action });
}

function onSubmit(event) {
  event.preventDefault();
  const fields = new FormData(event.target);
  if (event.target.id === "add-class") {
    act({ do: "add-class", name: fields.get("name") });
    return event.target.reset();
  }
  act({ do: "label", name: place.chosen, changes: Object.fromEntries([...fields].map(([image, label]) => [image, ["", label]])) });
  fill({ "sheet-cards": "" });
  byId("work").scrollIntoView({ block: "start" });
}

// No letter is a command, so that typing a class's name can do no harm. A held key labels one image.
function onKey(event) {
  if (!byId("label").offsetParent || event.repeat || event.target.matches("input:not([type=radio]), select")) return;
  const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
  if (hasModifier && event.key === "z") return act({ do: "undo" });
  if (hasModifier || place.view !== "one" || !(event.key in KEYS || /^\S$/u.test(event.key))) return;
  event.preventDefault();
  if (KEYS[event.key] === "←") return act({ do: "undo" });
  const card = offer();
  if (!card) return say("No image was on show, so that key did nothing.");
  const key = KEYS[event.key] ?? event.key;
  const button = [...card.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  button ? button.click() : pick((choice) => answer(card, choice), key);
}

export function start() {
  startPicker();
  byId("label").addEventListener("click", onClick);
  byId("label").addEventListener("submit", onSubmit);
  byId("label").addEventListener("change", (event) => event.target.matches("select") && show(place.view, event.target.value));
  document.addEventListener("keydown", onKey);
  // Others may have been dealt this tab's images while it was hidden.
  document.addEventListener("visibilitychange", () => (mayDeal ||= !document.hidden && place.view === "one"));
  addEventListener("beforeunload", (event) => trouble && queue.length && event.preventDefault());
  show(place.view, place.chosen, place.pages);
  sendAll();
  keepAsking(() => isSending || refresh(), () => (byId("status").querySelector("progress") ? 400 : 1000));
}
