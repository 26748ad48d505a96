// The box for choosing among all classes. Enter takes only a name that what was typed singles out.

import { byId } from "./shared.js";

const key = (name) => name.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, "");
const input = () => byId("picker").querySelector("input");
const choices = () => [...byId("picker-list").children];

let onChoice;

// Lower is better: the whole name, its start, the start of a word in it, anywhere, or nowhere.
function rank(name, typed) {
  if (name === typed.trim()) return 0;
  if (key(name) === key(typed)) return 1;
  if (key(name).startsWith(key(typed))) return 2;
  if (name.split(/[\s_-]+/).some((word) => key(word).startsWith(key(typed)))) return 3;
  return key(name).includes(key(typed)) ? 4 : 5;
}

// Returns the one choice that is meant, if there is one.
function narrow() {
  const typed = input().value;
  for (const choice of choices()) {
    choice.rank = choice.style.order = key(typed) ? rank(choice.textContent, typed) : 4;
    choice.hidden = choice.rank === 5;
  }
  const best = Math.min(...choices().map((choice) => choice.rank));
  const leaders = choices().filter((choice) => choice.rank === best);
  const meant = best <= 3 && leaders.length === 1 ? leaders[0] : null;
  for (const choice of choices()) choice.classList.toggle("primary", choice === meant);
  byId("picker-hint").textContent = meant ? `Enter saves ${meant.textContent}.` : "Type more of a name, or choose one.";
  byId("picker-add").hidden = best <= 1 || !key(typed);
  byId("picker-add").textContent = `Add “${typed.trim()}” as a new class`;
  return meant;
}

// `chosen` gets {label} or, for a new class, {name}.
export function pick(chosen, typed = "") {
  onChoice = chosen;
  input().value = typed;
  byId("picker").showModal();
  input().focus();
  narrow();
}

// A closed box would keep the focus, and the next keys, for a moment.
function close() {
  document.activeElement.blur();
  byId("picker").close();
}

export function startPicker() {
  const dialog = byId("picker");
  dialog.addEventListener("input", narrow);
  dialog.addEventListener("click", (event) => {
    event.stopPropagation();
    const { label, do: action } = event.target.dataset;
    if (label === undefined && !action && event.target !== dialog) return;
    close();
    if (label !== undefined) onChoice({ label });
    if (action === "add-typed") onChoice({ name: input().value });
  });
  dialog.addEventListener("keydown", (event) => {
    event.stopPropagation();
    if (event.key === "Escape") close();
    if (event.key === "Enter" && event.target === input() && !event.isComposing) {
      event.preventDefault();
      narrow()?.click();
    }
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const stops = [input(), ...choices().sort((a, b) => a.rank - b.rank), byId("picker-add")].filter((x) => !x.hidden);
    stops[stops.indexOf(event.target) + step]?.focus();
  });
}
