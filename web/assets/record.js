// A manual pass. It stays in the page until it is published: the browser's storage would keep it unredacted.

/** @typedef {{kind: string, name: string, content: Blob}} Attachment */
/** @typedef {{attachments: Set<Attachment>, startedAt?: Date, endedAt?: Date}} Work */

/**
 * @template {Element} T
 * @param {ParentNode} parent
 * @param {string} selector
 * @param {new () => T} type
 */
function part(parent, selector, type) {
  const found = parent.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

const form = part(document, "#pass", HTMLFormElement);
const list = part(form, "#cases", HTMLOListElement);
const message = part(form, "#message", HTMLElement);
const stopSharing = part(form, "#stop-sharing", HTMLButtonElement);
const field = (/** @type {string} */ name) => part(form, `#${name}`, HTMLInputElement);
const startedAt = new Date();

/** @type {Map<HTMLElement, Work>} */
const cases = new Map();
/** @type {Promise<MediaStream> | undefined} */
let shared;
/** @type {{row: HTMLElement, recorder: MediaRecorder, attached: Promise<void>} | undefined} */
let recording;
let hasUnpublishedWork = false;
let capturesTaken = 0;

/** @param {string} text */
function say(text, isProblem = false) {
  message.textContent = text;
  message.classList.toggle("is-problem", isProblem);
}

const reasonOf = (/** @type {unknown} */ error) => (error instanceof Error ? error.message : String(error));
const nameOf = (/** @type {HTMLElement} */ row) => part(row, ".case-name", HTMLElement).textContent ?? "";
const verdictOf = (/** @type {HTMLElement} */ row) => row.querySelector(":checked")?.getAttribute("value");

function describeBrowser() {
  const agent = navigator.userAgent;
  // Each also names those after it.
  const browsers = { Edge: /Edg\/(\d+)/, Firefox: /Firefox\/(\d+)/, Chrome: /Chrome\/(\d+)/, Safari: /Version\/(\d+)/ };
  const systems = { Android: /Android/, iOS: /iPhone|iPad/, Windows: /Windows/, macOS: /Mac OS/, Linux: /Linux|CrOS/ };
  const browser = Object.entries(browsers).find(([, pattern]) => pattern.test(agent));
  field("browser").value = browser ? `${browser[0]} ${browser[1].exec(agent)?.[1]}` : "";
  field("os").value = Object.entries(systems).find(([, pattern]) => pattern.test(agent))?.[0] ?? "";
  field("viewport").value = `${innerWidth}x${innerHeight}`;
}

function showProgress() {
  const decided = [...cases.keys()].filter(verdictOf).length;
  part(form, "#progress", HTMLElement).textContent = `${decided} of ${cases.size} with a result`;
}

/**
 * @param {HTMLElement} row
 * @param {Attachment} attachment
 */
function attach(row, attachment) {
  const item = document.createElement("li");
  const remove = Object.assign(document.createElement("button"), { type: "button", textContent: "Remove" });
  const address = URL.createObjectURL(attachment.content);
  if (attachment.kind === "screenshot") item.append(Object.assign(new Image(), { src: address, alt: "" }));
  if (attachment.kind === "video") {
    item.append(Object.assign(document.createElement("video"), { src: address, controls: true }));
  }
  remove.ariaLabel = `Remove ${attachment.name}`;
  remove.addEventListener("click", () => {
    cases.get(row)?.attachments.delete(attachment);
    URL.revokeObjectURL(address);
    item.remove();
    part(row, ".case-note", HTMLElement).focus();
  });
  item.append(`${attachment.name}, ${Math.ceil(attachment.content.size / 1024)} KiB`, remove);
  part(row, ".attachments", HTMLElement).append(item);
  cases.get(row)?.attachments.add(attachment);
  hasUnpublishedWork = true;
}

/** The window is asked for once, and nothing is taken from it but by Shot and Record. */
async function sharedWindow() {
  if (!navigator.mediaDevices?.getDisplayMedia) {
    throw new Error("this browser shares a window only with an https:// or localhost page, if at all");
  }
  const forget = () => {
    shared = undefined;
    stopSharing.hidden = true;
  };
  shared ??= navigator.mediaDevices.getDisplayMedia({ video: true, audio: false });
  try {
    const stream = await shared;
    stream.getVideoTracks()[0]?.addEventListener("ended", forget);
    stopSharing.hidden = false;
    return stream;
  } catch (error) {
    forget();
    throw error;
  }
}

async function endSharing() {
  await stopRecording();
  const stream = await shared?.catch(() => undefined);
  stream?.getTracks().forEach((track) => track.stop());
  shared = undefined;
  stopSharing.hidden = true;
}

/** @param {HTMLElement} row */
async function takeShot(row) {
  const video = Object.assign(document.createElement("video"), { muted: true });
  video.srcObject = await sharedWindow();
  await video.play();
  const size = { width: video.videoWidth, height: video.videoHeight };
  const canvas = Object.assign(document.createElement("canvas"), size);
  canvas.getContext("2d")?.drawImage(video, 0, 0);
  video.srcObject = null;
  /** @type {Blob | null} */
  const content = await new Promise((resolve) => canvas.toBlob(resolve));
  if (!content) throw new Error("the shared window gave no picture");
  attach(row, { kind: "screenshot", name: `shot-${++capturesTaken}.png`, content });
}

async function stopRecording() {
  const { recorder, attached } = recording ?? {};
  if (recorder?.state === "recording") recorder.stop();
  await attached;
}

/** @param {HTMLElement} row */
async function toggleRecording(row) {
  const wasThisCase = recording?.row === row;
  const stream = wasThisCase ? undefined : await sharedWindow();
  await stopRecording();
  if (!stream) return;
  const button = part(row, "[data-action=record]", HTMLButtonElement);
  const recorder = new MediaRecorder(stream);
  /** @type {Blob[]} */
  const pieces = [];
  recorder.addEventListener("dataavailable", (event) => pieces.push(event.data));
  const attached = new Promise((resolve) => recorder.addEventListener("stop", resolve)).then(() => {
    const ending = pieces[0]?.type.includes("mp4") ? "mp4" : "webm";
    const content = new Blob(pieces, { type: `video/${ending}` });
    if (content.size) attach(row, { kind: "video", name: `clip-${++capturesTaken}.${ending}`, content });
    else say("The recording ended before its first picture.", true);
    button.textContent = "Record";
    row.classList.remove("is-recording");
    recording = undefined;
  });
  recorder.start();
  recording = { row, recorder, attached };
  button.textContent = "Stop";
  row.classList.add("is-recording");
}

/** @param {File} file */
function kindOf(file) {
  if (/\.har$/i.test(file.name)) return "har";
  if (/\.(log|txt)$/i.test(file.name)) return "console";
  if (/^image\/(png|jpeg|webp)$/.test(file.type)) return "screenshot";
  return file.type.startsWith("video/") ? "video" : "file";
}

/** @param {HTMLElement} row */
function watch(row) {
  /** @type {Work} */
  const work = { attachments: new Set() };
  cases.set(row, work);
  const files = part(row, "[type=file]", HTMLInputElement);
  const actions = { shot: takeShot, record: toggleRecording, file: async () => files.click() };
  for (const [name, action] of Object.entries(actions)) {
    part(row, `[data-action=${name}]`, HTMLButtonElement).addEventListener("click", () => {
      work.startedAt ??= new Date();
      action(row).catch((error) => say(`Nothing was captured: ${reasonOf(error)}`, true));
    });
  }
  files.addEventListener("change", () => {
    for (const file of files.files ?? []) attach(row, { kind: kindOf(file), name: file.name, content: file });
    files.value = "";
  });
  row.addEventListener("input", () => {
    work.startedAt ??= new Date();
    hasUnpublishedWork = true;
  });
  part(row, ".verdicts", HTMLElement).addEventListener("change", () => {
    work.endedAt = new Date();
    if (verdictOf(row) === "failed" && recording?.row === row) void stopRecording();
    showProgress();
  });
}

function addCase() {
  const name = field("new-name").value.trim();
  if (!name) return field("new-name").focus();
  const row = part(document.importNode(part(form, "template", HTMLTemplateElement).content, true), "li", HTMLElement);
  row.dataset.story = field("new-story").value.trim();
  part(row, ".case-name", HTMLElement).textContent = name;
  part(row, ".case-references", HTMLElement).textContent = row.dataset.story;
  part(row, "fieldset", HTMLElement).ariaLabel = name;
  for (const choice of row.querySelectorAll("[type=radio]")) choice.setAttribute("name", `typed-${cases.size}`);
  list.append(row);
  watch(row);
  showProgress();
  field("new-name").value = "";
}

/**
 * @param {Blob} content
 * @returns {Promise<string>}
 */
function base64(content) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).split(";base64,").at(-1) ?? "");
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(content);
  });
}

/** The cases with a result, in the native format: a batch for each, since a plan may span packages. */
async function batches() {
  await stopRecording();
  const value = (/** @type {string} */ name) => field(name).value.trim();
  const decided = [...cases].filter(([row]) => verdictOf(row));
  if (!decided.length) throw new Error("no case has a result yet");
  for (const [row, work] of cases) {
    if (!verdictOf(row) && (work.attachments.size || part(row, ".case-note", HTMLInputElement).value)) {
      throw new Error(`“${nameOf(row)}” has a note or a file, and no result`);
    }
  }
  const run = {
    id: value("run-id"),
    project: value("project"),
    commit: value("commit"),
    branch: value("branch"),
    started_at: startedAt,
    finished_at: new Date(Math.max(...decided.map(([, work]) => Number(work.endedAt ?? startedAt)))),
    environment: { browser: value("browser"), os: value("os"), viewport: value("viewport") },
  };
  const lines = [];
  /** @type {Map<string, number>} */
  const occurrences = new Map();
  for (const [row, work] of decided) {
    const [name, status, note] = [nameOf(row), verdictOf(row), part(row, ".case-note", HTMLInputElement).value];
    const { story, condition, package: planned } = row.dataset;
    // With its story as its suite, a condition is the same test whichever others a pass takes up.
    const identity = JSON.stringify([planned, story, name]);
    const occurrence = occurrences.get(identity) ?? 0;
    occurrences.set(identity, occurrence + 1);
    const captures = [];
    for (const { kind, name, content } of work.attachments) {
      const media_type = { har: "application/json", console: "text/plain" }[kind] ?? content.type;
      captures.push({ kind, name, media_type, data: await base64(content) });
    }
    const attempt = {
      test: { suite: story, name, story, condition, occurrence, tags: ["@manual"] },
      variant: value("browser").split(" ")[0]?.toLowerCase(),
      started_at: work.startedAt,
      captures,
      result: { status, [status === "passed" ? "stdout" : "error"]: note },
    };
    lines.push(JSON.stringify({ run: { ...run, package: planned || value("package") }, attempts: [attempt] }), "\n");
  }
  return new Blob(lines, { type: "application/x-ndjson" });
}

async function publish() {
  const controls = part(form, "#controls", HTMLFieldSetElement);
  const button = part(form, "[type=submit]", HTMLButtonElement);
  controls.disabled = button.disabled = true;
  say("Publishing…");
  try {
    const answer = await fetch("/v1/events", { method: "POST", body: await batches() });
    if (answer.status === 401) throw new Error("you are signed out; sign in again in another tab");
    if (!answer.ok) {
      const problem = await answer.json().catch(() => ({}));
      throw new Error(problem.detail ?? `the server answered ${answer.status}`);
    }
  } catch (error) {
    controls.disabled = button.disabled = false;
    button.focus();
    return say(`Not published: ${reasonOf(error)}. Your work is still here: publish again, or save it as a file.`, true);
  }
  hasUnpublishedWork = false;
  await endSharing();
  const place = new URLSearchParams({ project: field("project").value.trim() || "default" });
  const href = `/runs/${encodeURIComponent(field("run-id").value.trim())}?${place}`;
  const link = Object.assign(document.createElement("a"), { href, textContent: "Open the run" });
  say("Published. ");
  message.append(link);
  link.focus();
}

async function save() {
  const href = URL.createObjectURL(await batches());
  Object.assign(document.createElement("a"), { href, download: "manual-pass.ndjson" }).click();
  say("Saved, and not yet redacted. Publish it with: testlake ingest manual-pass.ndjson");
}

for (const row of list.querySelectorAll("li")) watch(row);
describeBrowser();
showProgress();
field("run-id").value = `manual-${startedAt.toISOString().slice(0, 19).replace(/[-:]/g, "").replace("T", "-")}`;
stopSharing.addEventListener("click", endSharing);
part(form, "#add-case", HTMLElement).addEventListener("click", addCase);
part(form, "#save", HTMLElement).addEventListener("click", () => {
  save().catch((error) => say(`Not saved: ${reasonOf(error)}.`, true));
});
form.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.target instanceof HTMLInputElement)) return;
  // Enter in a note must not publish half a pass.
  event.preventDefault();
  if (event.target.id.startsWith("new-")) addCase();
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  void publish();
});
addEventListener("beforeunload", (event) => {
  if (hasUnpublishedWork || recording) event.preventDefault();
});

export {};
