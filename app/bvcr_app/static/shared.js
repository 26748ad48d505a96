// What both tabs share: this tab's name, asking the server, and filling the page's regions.

export const byId = (id) => document.getElementById(id);
export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
export const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
export const OFFLINE = "The app cannot be reached. Trying again…";

export const stored = (key, otherwise) => JSON.parse(sessionStorage.getItem(`bvcr-${key}`)) ?? otherwise;
export const store = (key, value) => sessionStorage.setItem(`bvcr-${key}`, JSON.stringify(value));

// A reload keeps the name. A duplicated tab inherits the storage of one that is still open, and takes its own.
if (stored("open", false)) sessionStorage.clear();
const tab = stored("tab", newId());
store("tab", tab);
store("open", true);
addEventListener("pagehide", () => store("open", false));
addEventListener("pageshow", () => store("open", true));

export class Refusal extends Error {}

// Throws a Refusal with the server's reason, or another error if there was no answer.
export async function ask(path, query = {}, options = {}) {
  const headers = { "X-Tab": tab, ...options.headers };
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { cache: "no-store", ...options, headers });
  if (reply.status === 401) {
    location.reload();
    await new Promise(() => {});
  }
  if (reply.ok) return reply;
  if (reply.status > 500) throw new Error(OFFLINE);
  const { error } = await reply.json().catch(() => ({}));
  throw new Refusal(error ?? `The app failed (${reply.status}). Its terminal may say why.`);
}

export const explain = (error) => (error instanceof Refusal ? error.message : OFFLINE);

// A region that has not changed is left alone, with its focus and its ticks.
export function fill(regions) {
  for (const [id, html] of Object.entries(regions)) {
    const region = byId(id);
    if (!region || region.filledWith === html) continue;
    const wasOpen = region.querySelector("details[open]");
    region.innerHTML = region.filledWith = html;
    if (wasOpen) region.querySelector("details")?.setAttribute("open", "");
  }
}

export async function keepAsking(refresh, milliseconds) {
  for (;;) {
    await refresh();
    await pause(milliseconds());
  }
}

// Gradio would come back from a reload on its first tab.
const gradioTabs = () => [...document.querySelectorAll("[role=tablist] [role=tab]")];
document.addEventListener("click", (event) => {
  if (event.target.matches("[role=tab]")) store("shown", event.target.textContent);
});
gradioTabs().find((each) => each.textContent === stored("shown"))?.click();
