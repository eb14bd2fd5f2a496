// Asks for the next picture only when the last has arrived, and for nothing while the tab is hidden.
// The pipeline's text reaches the page only as text nodes.

const STATE_MS = 300, PICTURE_MS = 33, RATE_SAMPLES = 7;
const stages = new Map();
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
const copyOf = (id) => document.getElementById(id).content.firstElementChild.cloneNode(true);
const isLive = () => document.body.classList.contains("live");

function duration(seconds) {
  if (!seconds) return "–";
  const [scale, unit] = seconds < 1e-3 ? [1e6, "µs"] : seconds < 1 ? [1e3, "ms"] : [1, "s"];
  return `${(seconds * scale).toFixed(seconds * scale < 100 ? 1 : 0)} ${unit}`;
}

// Resolves to the reason for a refusal, or to "".
async function post(path, fields) {
  try {
    return await (await fetch(path, { method: "POST", body: new URLSearchParams(fields) })).text();
  } catch {
    return "The pipeline has ended.";
  }
}

class Control {
  constructor(stage, { name, type, kind }) {
    Object.assign(this, { stage, name, kind, element: copyOf("control"), wanted: null, touched: 0 });
    const [label, slider, field] = this.element.children;
    Object.assign(this, { slider, field });
    label.textContent = slider.ariaLabel = field.ariaLabel = name;
    label.title = type;
    slider.hidden = kind !== "int" && kind !== "float";
    field.disabled = kind === "fixed";
    if (kind === "bool") field.type = "checkbox";
    slider.oninput = () => this.send((field.value = slider.value));
    field.oninput = () => (this.isTyping = true);
    field.onblur = () => (this.isTyping = false);
    field.onchange = () => {
      this.isTyping = false;
      this.send(kind === "bool" ? String(field.checked) : field.value);
    };
  }

  // While one value is on its way, only the newest of the later ones is kept.
  async send(value) {
    this.wanted = value;
    if (this.touched === Infinity) return;
    this.touched = Infinity;
    while (this.wanted !== null) {
      [value, this.wanted] = [this.wanted, null];
      this.stage.say(".refusal", await post("set", { stage: this.stage.name, name: this.name, value }));
    }
    this.touched = performance.now();
  }

  show(value, askedAt) {
    if (this.isTyping || askedAt < this.touched || this.slider.matches(":active")) return;
    if (this.field.value !== value) this.field.value = value;
    this.field.checked = value === "True";
    const number = Number(value), slider = this.slider;
    if (slider.hidden || !Number.isFinite(number)) return;
    if (!slider.max || number < slider.min || number > slider.max) {
      // A kernel states no range, so this guesses one, and widens it for a value that is typed.
      const size = Math.abs(number), tops = this.kind === "int" ? [16] : [1, 4, 16];
      const top = tops.find((each) => 2 * size <= each) ?? (size <= 255 ? 255 : 2 ** Math.ceil(Math.log2(size) + 1));
      slider.max = Math.max(slider.max, top);
      slider.min = number < 0 || slider.min < 0 ? -slider.max : 0;
      slider.step = this.kind === "int" || slider.max >= 255 ? 1 : slider.max / 200;
    }
    slider.value = number;
  }
}

class Stage {
  constructor({ name, senders, sends }) {
    Object.assign(this, { name, sends, element: copyOf("stage"), counts: [], controls: [], isStale: true });
    this.say("h2", name);
    this.say(".senders", senders.length ? `from ${senders.join(", ")}` : "");
    this.part("canvas").onclick = () => this.element.classList.toggle("large");
    document.querySelector("main").append(this.element);
    this.notice = document.querySelector("footer").appendChild(copyOf("problem"));
  }

  part(selector) {
    return this.element.querySelector(selector);
  }

  say(selector, text) {
    this.part(selector).textContent = text;
  }

  show(state, askedAt) {
    this.isMoving = state.frames !== this.counts.at(-1)?.[0];
    this.isStale ||= this.isMoving;
    this.counts = [...this.counts.slice(-RATE_SAMPLES), [state.frames, askedAt]];
    const [frames, since] = this.counts[0];
    this.say(".rate", askedAt > since ? `${(((state.frames - frames) * 1e3) / (askedAt - since)).toFixed(1)} /s` : "–");
    this.say(".time", duration(state.device_time));
    this.say(".age", duration(state.age));
    this.say(".dropped", state.dropped.toLocaleString());
    if (state.parameters) this.showParameters(state.parameters, askedAt);
    this.showProblem(state.error ? "still runs its old code" : "drops its frames", state.error || state.fault);
  }

  showParameters(parameters, askedAt) {
    const layout = JSON.stringify(parameters.map(({ name, kind }) => [name, kind]));
    if (layout !== this.layout) {
      this.layout = layout;
      this.controls = parameters.map((each) => new Control(this, each));
      this.part(".controls").replaceChildren(...this.controls.map((each) => each.element));
    }
    parameters.forEach(({ value }, index) => this.controls[index].show(value, askedAt));
  }

  showProblem(heading, text) {
    if (text === this.problem) return;
    this.problem = text;
    this.notice.hidden = !text;
    this.element.classList.toggle("failing", Boolean(text));
    this.notice.firstChild.textContent = `${this.name} ${heading}`;
    const lines = text.split(/^/m).map((line) => {
      const isQuoted = /^\s/.test(line); // Source lines and their carets must not wrap.
      return isQuoted ? line : Object.assign(document.createElement("mark"), { textContent: line });
    });
    this.notice.lastChild.replaceChildren(...lines);
  }

  async paint() {
    const { top, bottom } = this.element.getBoundingClientRect();
    if (!this.sends || !(this.isStale || this.isMoving) || bottom < 0 || top > innerHeight) return;
    this.isStale = false;
    const response = await fetch(`picture?${new URLSearchParams({ stage: this.name })}`);
    if (response.status !== 200) return;
    const image = await createImageBitmap(await response.blob()), canvas = this.part("canvas");
    Object.assign(canvas, { width: image.width, height: image.height });
    canvas.getContext("2d").drawImage(image, 0, 0);
    image.close();
    this.say("figcaption", response.headers.get("X-Caption"));
    this.part("figure").hidden = false;
  }
}

async function readState() {
  const askedAt = performance.now();
  const state = await fetch("state").then((response) => response.json()).catch(() => null);
  document.body.classList.toggle("live", Boolean(state));
  document.getElementById("status").textContent = state ? "Live" : "Ended";
  if (!state) return;
  document.getElementById("device").textContent = state.device;
  for (const each of state.stages) {
    if (!stages.has(each.name)) stages.set(each.name, new Stage(each));
    stages.get(each.name).show(each, askedAt);
  }
}

async function paintAll() {
  for (const stage of isLive() ? stages.values() : []) await stage.paint().catch(() => {});
}

async function repeat(work, ms) {
  for (;;) await Promise.all([document.hidden || work(), sleep(ms)]);
}

document.getElementById("reload").onclick = () => post("reload", {}); // Each stage shows its own error.
repeat(readState, STATE_MS);
repeat(paintAll, PICTURE_MS);
