// The page. Text from the user or the file enters it as text nodes alone, never as markup.

import { IN_WORD, Model, WHOLE_WORD } from "./model.js";

const $ = (id) => document.getElementById(id);

let model;
let description = $("status").textContent;
let typed = []; // {token, state} for each character, so a keystroke costs one step
let newest = {};
let queue = Promise.resolve();

function report(text, isError = false) {
  $("status").textContent = text;
  $("status").classList.toggle("error", isError);
}

/** Runs jobs one at a time. A new job asks the one before it to stop. */
function run(work) {
  newest.stopped = true;
  const job = (newest = { stopped: false });
  document.body.ariaBusy = true;
  queue = queue
    .then(() => work(job))
    .catch((error) => report(error.message, true))
    .then(() => (document.body.ariaBusy = job !== newest));
}

function open(name, readBytes) {
  run(async () => {
    report(`Loading ${name}…`);
    try {
      model = await Model.load(new Uint8Array(await readBytes()));
    } catch (error) {
      throw new Error(`Cannot run ${name}: ${error.message ?? error}`);
    }
    const { vocabulary, widths, precision } = model.manifest;
    const facts = [`${vocabulary.length} characters`, `LSTM ${widths.join(" + ")}`, precision];
    description = [name, ...facts, model.engine.name].join(" · ");
    typed = [];
    $("editor").disabled = false;
    $("prompt").focus();
    await suggest({ stopped: false });
  });
}

async function readPrompt() {
  report(description);
  const tokens = model.encode($("prompt").value);
  let state = model.start;
  for (const [place, token] of tokens.entries()) {
    if (typed[place]?.token !== token) {
      typed.splice(place, Infinity, { token, state: await model.advance(state, token) });
    }
    state = typed[place].state;
  }
  return state;
}

async function suggest(job) {
  $("suggestions").replaceChildren();
  if (job.stopped) return;
  const characters = [...$("prompt").value];
  const wordBegin = characters.findLastIndex((c) => !IN_WORD.test(c) || WHOLE_WORD.test(c)) + 1;
  for (const { suffix } of await model.complete(await readPrompt())) {
    const button = Object.assign(document.createElement("button"), { className: "button" });
    const ending = Object.assign(document.createElement("b"), { textContent: suffix });
    button.append(characters.slice(wordBegin).join(""), ending);
    button.onclick = () => {
      $("prompt").value = characters.join("") + suffix + (WHOLE_WORD.test(suffix) ? "" : " ");
      $("prompt").focus();
      run(suggest);
    };
    $("suggestions").append(button);
  }
}

async function write(job) {
  const state = await readPrompt();
  $("echo").textContent = $("prompt").value;
  $("written").textContent = "";
  $("result").hidden = false;
  const settings = [$("length").valueAsNumber, $("temperature").valueAsNumber];
  for await (const character of model.stream(state, ...settings)) {
    if (job.stopped) break;
    $("written").textContent += character;
    await new Promise((resume) => setTimeout(resume)); // lets the browser paint and take keys
  }
}

const openFile = (file) => file && open(file.name, () => file.arrayBuffer());
$("file").onchange = () => {
  openFile($("file").files[0]);
  $("file").value = ""; // so that the same file opens again after a new export
};
$("prompt").oninput = () => run(suggest);
$("controls").onsubmit = (event) => {
  event.preventDefault();
  run(write);
};
document.ondragover = (event) => event.preventDefault();
document.ondrop = (event) => {
  if (event.dataTransfer.files.length > 0) event.preventDefault();
  openFile(event.dataTransfer.files[0]);
};

const address = new URLSearchParams(location.search).get("model");
if (address) {
  open(address, async () => {
    if (new URL(address, location).origin !== location.origin) {
      throw new Error("it is on another site. Put it beside this page, or open it from disk");
    }
    const response = await fetch(address, { mode: "same-origin" });
    if (!response.ok) throw new Error(`the server answers ${response.status}. Check the address`);
    return response.arrayBuffer();
  });
}
