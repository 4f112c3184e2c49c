// Ties the controls to the API. One job runs at a time: a recording, a file or a comparison.

import { Api } from "./api.js";
import { caption } from "./live.js";
import { Microphone } from "./microphone.js";
import { Transcript } from "./transcript.js";

// A word's time is a little after its sound begins.
const SEEK_LEAD_SECONDS = 0.15;

const byId = (id) => document.getElementById(id);
const api = new Api();
const player = byId("player");
const transcript = new Transcript(byId("transcript"), (seconds) => {
  if (player.hidden) return;
  player.currentTime = Math.max(0, seconds - SEEK_LEAD_SECONDS);
  player.play().catch(() => {}); // It was paused, or given another file, before it began.
});
let job = null; // The running job's AbortController.
let listening = null; // The microphone, while it records.
let source = null; // What is shown: its `file`, its `fields`, and its words `withoutLlm`.

function say(text) {
  byId("status").textContent = text;
}

function complain(error) {
  byId("error").textContent = error.message;
  if (error.code === "invalid_api_key") {
    byId("error").textContent = api.key
      ? "That is not this server's secret."
      : "Enter this server's secret.";
    byId("key-row").hidden = false;
    byId("key").focus();
  }
}

function showControls() {
  byId("record").textContent = listening ? "Stop" : "Start speaking";
  byId("record").classList.toggle("recording", Boolean(listening));
  byId("cancel").hidden = !job || Boolean(listening);
  byId("progress").hidden = byId("cancel").hidden;
  byId("tools").hidden = !transcript.words.length;
}

/** Runs `work`, in place of the job before it. What `work` returns is the status. */
async function run(work) {
  job?.abort();
  await job?.ended;
  const { promise, resolve } = Promise.withResolvers();
  job = Object.assign(new AbortController(), { ended: promise });
  byId("error").textContent = "";
  byId("progress").removeAttribute("value");
  showControls();
  try {
    say(await work(job.signal));
  } catch (error) {
    say(job.signal.aborted ? "Cancelled." : "");
    if (!job.signal.aborted) complain(error);
  }
  job = null;
  showControls();
  resolve();
}

/** Also shows that the server is there and lets us in, before any audio is sent. */
async function checkServer() {
  const { id, llm } = await api.model();
  byId("models").textContent = llm ? `${id}, steered by ${llm}` : id;
  byId("compare-row").hidden = !llm;
}

function begin(extraFields) {
  const hints = { prompt: byId("context").value, keywords: byId("hotwords").value.split("\n") };
  source = { fields: { ...hints, ...extraFields } };
  transcript.clear();
  player.pause();
  player.hidden = true;
  byId("compare").checked = false;
  byId("result").hidden = false;
  showControls();
  return hints;
}

function load(file) {
  source.file = file;
  URL.revokeObjectURL(player.src);
  player.src = URL.createObjectURL(file);
  player.hidden = false;
}

async function upload(fields, signal, onDelta) {
  for await (const event of api.transcribe(source.file, { ...source.fields, ...fields }, signal)) {
    if (event.progress !== null) byId("progress").value = event.progress;
    onDelta(event);
  }
}

function count() {
  const { length } = transcript.words;
  return length ? `${length} ${length === 1 ? "word" : "words"}` : "no speech was heard";
}

async function transcribe(file, signal) {
  await checkServer();
  begin({});
  load(file);
  say(`Transcribing ${file.name}`);
  await upload({}, signal, (event) => transcript.add(event));
  return `${file.name}: ${count()}.`;
}

async function record(signal) {
  say("Waiting for the microphone");
  const microphone = await Microphone.open();
  const before = source;
  try {
    await checkServer();
    signal.throwIfAborted();
    const on = {
      listening() {
        listening = microphone;
        say("Listening");
        showControls();
      },
      delta: (event) => transcript.add(event),
      partial: (text) => transcript.setPartial(text),
    };
    await caption(api, microphone, begin({ live: true }), on, signal);
    return `Stopped: ${count()}.`;
  } finally {
    listening = null;
    await microphone.close();
    if (source !== before) load(microphone.wav());
  }
}

async function compare(signal) {
  byId("compare").checked = false; // Unless this succeeds.
  say("Decoding again without the LLM");
  if (!source.withoutLlm) {
    const words = [];
    await upload({ fusion: "none" }, signal, (event) => words.push(...event.words));
    source.withoutLlm = words;
  }
  const changes = transcript.compare(source.withoutLlm);
  byId("compare").checked = true;
  if (!changes) return "The LLM changed no word.";
  return `The LLM changed ${changes} of ${count()}. What it replaced is struck out.`;
}

async function download({ format, suffix }) {
  const href = URL.createObjectURL(await api.document(transcript.words, format));
  const stem = source.file?.name.replace(/\.[^.]*$/, "") || "recording";
  Object.assign(document.createElement("a"), { href, download: `${stem}.${suffix}` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

function take(file) {
  if (listening) complain(new Error("Stop the recording first."));
  else if (file) run((signal) => transcribe(file, signal));
}

byId("record").onclick = () => {
  if (!listening) return run(record);
  listening.stop();
  listening = null;
  say("Finishing");
  showControls();
};
byId("choose").onclick = () => byId("file").click();
byId("file").onchange = ({ target }) => {
  take(target.files[0]);
  target.value = "";
};
byId("cancel").onclick = () => job?.abort();
byId("compare").onchange = ({ target }) => {
  if (job) target.checked = false;
  else if (target.checked) run(compare);
  else transcript.uncompare();
};
byId("key").oninput = ({ target }) => (api.key = target.value.trim());
byId("key").onchange = () => {
  checkServer().then(() => (byId("error").textContent = ""), complain);
};
for (const button of document.querySelectorAll("[data-format]")) {
  button.onclick = () => download(button.dataset).catch(complain);
}
player.ontimeupdate = () => transcript.markPlaying(player.currentTime + SEEK_LEAD_SECONDS + 0.01);
player.onerror = () => {
  player.hidden = true;
  byId("error").textContent ||= "This browser cannot play that kind of file.";
};
document.ondragover = (event) => {
  if (!event.dataTransfer.types.includes("Files")) return;
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  document.body.classList.remove("dragging");
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  take(event.dataTransfer.files[0]);
};

checkServer().catch(complain);
