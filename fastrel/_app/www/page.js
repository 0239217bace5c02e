// Sends each action to the server, in order, and lays the page that comes back over the one in sight.
"use strict";

const one = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const CLOSED = "fastrel has closed. Start it again, and open the address that it prints.";
let queue = Promise.resolve();
let nQueued = 0; // ever, so that an answer can tell whether a later action has outdated it
let nPending = 0;
let lastTick = null;
let activeRow = null;

async function ask(path, options) {
  const url = path + (path.includes("?") ? "&" : "?") + location.search.slice(1);
  const response = await fetch(url, options).catch(() => Promise.reject(new Error(CLOSED)));
  if (!response.ok) throw new Error(await response.text());
  return response;
}

function complain(text) {
  Object.assign(one("#trouble"), { textContent: text, hidden: !text });
}

// A download takes its turn too, so it follows the change that was made just before it.
function inTurn(step) {
  nPending += 1;
  nQueued += 1;
  complain("");
  queue = queue
    .then(step)
    .catch((error) => complain(error.message))
    .then(() => (nPending -= 1) || follow());
}

async function change(path, body) {
  const html = await (await ask(path, { method: "POST", body })).text();
  if (nPending === 1) show(html);
}

function act(...words) {
  const body = JSON.stringify([Number(one("#page").dataset.section), ...words]);
  inTurn(() => change("act", body));
}

// Keeps the page up to date while the server works, until the next action takes over.
async function follow() {
  const turn = nQueued;
  try {
    do {
      const html = await (await ask(`view?seen=${one("#page").dataset.seen}`)).text();
      if (turn !== nQueued) return;
      show(html);
    } while ("busy" in one("#page").dataset);
  } catch (error) {
    complain(error.message);
  }
}

function show(html) {
  morph(one("#page"), new DOMParser().parseFromString(html, "text/html").querySelector("#page"));
  filterRows();
}

// Changing elements in place keeps the focus, the scrolling, open folders and whatever is being typed.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.data !== fresh.data && (old.data = fresh.data));
  if (old.matches("[data-filter], [data-copy]")) return;
  const isTyped = old === document.activeElement && old.getAttribute("value") === fresh.getAttribute("value");
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const { value, checked } = fresh;
  const ids = new Set([...old.children].map((each) => each.id));
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    if (child.id && ids.has(child.id)) {
      while (next && next.id !== child.id) next = removed(next);
    }
    if (next && next.nodeName === child.nodeName && next.id === child.id) {
      morph(next, child);
      next = next.nextSibling;
    } else old.insertBefore(child, next);
  }
  while (next) next = removed(next);
  if (old.type === "checkbox") old.checked = checked;
  else if (old.matches("select") || (old.matches("input[type=text]") && !isTyped)) old.value = value;
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

// Only one row of the list takes part in tabbing, so that Tab leaves a list of any length at once.
function filterRows() {
  const rows = all("#rows tr");
  for (const row of rows) {
    const isFound = row.cells[0].textContent.toLowerCase().includes(one("#find").value.toLowerCase());
    row.hidden = !isFound || (one("#chosen").checked && !row.querySelector("input").checked);
  }
  if (!activeRow?.isConnected || activeRow.hidden) activeRow = rows.find((row) => !row.hidden);
  for (const row of rows) for (const input of all("input", row)) input.tabIndex = row === activeRow ? 0 : -1;
}

const boxesInSight = (which) => all(`#rows tr:not([hidden]) [data-tick=${which}]`);

function tick(which, state, boxes) {
  for (const box of boxes) box.checked = state;
  act("tick", which, state, ...boxes.map((box) => box.closest("tr").dataset.name));
}

function valueOf(input) {
  const pair = input.closest("[data-pair]");
  const ends = pair && all("input", pair).map((each) => each.value.replace(",", "."));
  if (pair) return ends.some(Boolean) ? ends.join() : "";
  if (input.type !== "checkbox") return input.value;
  if (!input.dataset.default) return input.checked;
  const state = input.checked ? "on" : "off";
  return state === input.dataset.default ? "" : state;
}

function upload(input) {
  const [files, form] = [[...input.files], new FormData()];
  const { maxBytes, tooLarge } = document.body.dataset;
  const path = `upload/${one("#page").dataset.section}/${input.dataset.upload}`;
  files.forEach((file) => form.append("file", file));
  input.value = ""; // or the same file, once corrected, would not count as a change
  if (files.reduce((sum, file) => sum + file.size, 0) > Number(maxBytes)) complain(tooLarge);
  else if (files.length) inTurn(() => change(path, form));
}

function download(kind) {
  const path = `download/${one("#page").dataset.section}/${kind}`;
  inTurn(() => {
    // It may wait for a long job, and Stop must not wait for it.
    ask(path).then(save).catch((error) => complain(error.message));
  });
}

async function save(response) {
  const href = URL.createObjectURL(await response.blob());
  const name = decodeURIComponent(response.headers.get("x-file-name"));
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

// A table goes as cells, for Word and Excel. Text that starts like a formula gets the mark for text.
async function copy(button) {
  const source = button.parentElement.querySelector("table, pre").cloneNode(true);
  for (const cell of all("th, td", source)) if (/^\s*([=@]|[+-](?![\d.]*$))/.test(cell.textContent)) cell.prepend("'");
  const rows = all("tr", source).map((row) => [...row.cells].map((cell) => cell.textContent).join("\t"));
  const forms = rows.length ? { "text/plain": rows.join("\n"), "text/html": source.outerHTML } : { "text/plain": source.textContent };
  const blobs = Object.entries(forms).map(([type, text]) => [type, new Blob([text], { type })]);
  await navigator.clipboard.write([new ClipboardItem(Object.fromEntries(blobs))]);
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), 3000);
}

document.addEventListener("click", ({ target, shiftKey }) => {
  const { dataset } = target.closest("button") ?? target;
  if (dataset.tick) {
    const boxes = boxesInSight(dataset.tick);
    const from = shiftKey && boxes.includes(lastTick) ? lastTick : target;
    const [first, last] = [boxes.indexOf(from), boxes.indexOf(target)].sort((a, b) => a - b);
    tick(dataset.tick, target.checked, boxes.slice(first, last + 1));
    lastTick = target;
  } else if (dataset.ticks) tick("items", dataset.ticks === "all", boxesInSight("items"));
  else if (dataset.download) download(dataset.download);
  else if ("copy" in dataset) copy(target);
  else if (dataset.do && target.closest("button") && (!dataset.confirm || confirm(dataset.confirm))) act(...JSON.parse(dataset.do));
  // The box to type in next exists only once the server has answered. By then the user may have gone elsewhere.
  if (dataset.then) queue.then(() => document.activeElement === target && one(dataset.then)?.select());
});

function submit(input) {
  act(...JSON.parse(input.dataset.do), valueOf(input));
  if ("clears" in input.dataset) input.value = "";
}

document.addEventListener("change", ({ target }) => {
  if (target.dataset.upload) upload(target);
  else if (target.dataset.do) submit(target);
});

document.addEventListener("input", ({ target, inputType }) => {
  if ("filter" in target.dataset) filterRows();
  else if (target.list && inputType === "insertReplacementText") submit(target); // a suggestion was chosen
  else if (target.id === "paste" && (inputType === "insertFromPaste" || target.value.includes("\n"))) submit(target);
});

document.addEventListener("focusin", ({ target }) => {
  if (!target.closest("#rows")) return;
  activeRow = target.closest("tr");
  filterRows();
});

document.addEventListener("keydown", (event) => {
  const [step, which] = [{ ArrowDown: 1, ArrowUp: -1 }[event.key], event.target.dataset.tick];
  if (!step || !which) return;
  const boxes = boxesInSight(which);
  boxes[boxes.indexOf(event.target) + step]?.focus();
  event.preventDefault();
});

filterRows();
follow();
