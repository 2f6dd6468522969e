// Draws the labeller's `view`, and sends keys and clicks to the kernel. Texts only ever become text nodes;
// conversations come as HTML, in which the kernel has escaped them. It comes after direction.js.

const SEVERITIES = ["minor", "major", "critical"];
const CATEGORIES = ["accuracy", "fluency", "terminology", "style", "locale", "other"];
const HEADINGS = { input: "Input", expected: "Expected", conversation: "Conversation", output: "Output" };
const PAIR_HEADINGS = { ...HEADINGS, output: "First", other_output: "Second" };
const PREFERENCES = { 1: "first", 2: "second", tie: "tie" };
const TEXT_OF_SIDE = { source: "input", target: "output" };
const PATIENCE_MS = 1000;
const WAITING = "Waiting for the kernel. If it is busy, your last key counts when it is free. If it was restarted, run the cell again.";
const DROPPED = "That key was not taken.";
const GONE = "This labeller has lost its kernel. Your labels are saved. Run the cell again to go on.";
const SELECTING = "Select the error in the output or the input, then give its severity. Backspace removes the last.";

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
  element.append(...children.filter(Boolean));
  return element;
}

const capital = (word) => word[0].toUpperCase() + word.slice(1);
const count = (number) => number.toLocaleString("en");
// Offsets count code points, as Python's do.
const characters = (text) => Array.from(text);

// On a layout that has no such letter or digit there, or under an input method, a key is known by its place.
function keyOf(event) {
  const [, digit] = event.code.match(/^Digit(\d)$/) ?? [];
  const [, letter] = event.code.match(/^Key([A-Z])$/) ?? [];
  const key = digit ?? (letter && !/^[ -~]$/.test(event.key) ? letter : event.key);
  return (event.ctrlKey || event.metaKey ? "ctrl+" : "") + key.toLowerCase();
}

function marked(text, marks) {
  const letters = characters(text);
  const spans = marks.filter((mark) => mark.start != null);
  spans.sort((a, b) => SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity));
  const cuts = [...new Set([0, letters.length, ...spans.flatMap((mark) => [mark.start, mark.end])])].sort((a, b) => a - b);
  return cuts.slice(1).map((end, at) => {
    const piece = letters.slice(cuts[at], end).join("");
    const worst = spans.find((mark) => mark.start < end && end <= mark.end);
    return worst ? make("mark", { "data-tone": worst.severity }, piece) : piece;
  });
}

// The selection, or the caret, within one of the panels that take marks.
function selectedIn(panels) {
  const selection = getSelection();
  if (!selection.rangeCount) return null;
  const range = selection.getRangeAt(0);
  const element = panels.find((panel) => panel.contains(selection.anchorNode));
  if (!element) return null;
  const offset = (node, at) => {
    const before = new Range();
    before.selectNodeContents(element);
    if (before.comparePoint(node, at) <= 0) before.setEnd(node, at);
    return characters(before.toString()).length;
  };
  const [start, end] = [offset(range.startContainer, range.startOffset), offset(range.endContainer, range.endOffset)];
  return { side: element.dataset.side, start, end };
}

function placeCaret(element, offset) {
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const letters = characters(texts.currentNode.data);
    if (offset <= letters.length) return getSelection().collapse(texts.currentNode, letters.slice(0, offset).join("").length);
    offset -= letters.length;
  }
}

function talk(html) {
  const element = Object.assign(make("div", { class: "ekw-text ekw-talk" }), { innerHTML: html });
  element.querySelectorAll(".ek-said").forEach(directed);
  return element;
}

function describe({ saved, texts }) {
  if (!saved) return "";
  const label = ("other_output" in texts && PREFERENCES[saved.label]) || saved.label;
  const errors = saved.errors && `${saved.errors.length || "no"} error${saved.errors.length === 1 ? "" : "s"}`;
  return `saved: ${[label, saved.score, errors].filter((part) => part != null).join(", ")}`;
}

function progress(view) {
  const parts = [`${count(view.labelled)} labelled`];
  if (view.rater) parts.push(`${count(view.left)} left for ${view.rater}`);
  if (view.shared) parts.push(`raters agree on ${count(view.agreed)} of ${count(view.shared)}`);
  return parts.join(" · ");
}

class Labeller {
  root = make("div", { class: "ekw-labeller mathjax_ignore tex2jax_ignore", tabindex: 0 });
  notice = make("div", { class: "ekw-bad ekw-notice", "aria-live": "assertive" });
  category = make("select", { "aria-label": "Category" }, make("option", { value: "" }, "no category"),
    ...CATEGORIES.map((name) => make("option", {}, name)));
  panels = {};
  unfinished = new Map(); // by item, the rules' labels that wait for the rest

  constructor(model) {
    this.model = model;
    this.root.addEventListener("keydown", (event) => this.press(event));
    // Keeps JupyterLab's one-letter shortcuts out. It has to be on the very element that has the focus.
    this.root.addEventListener("focusin", (event) => (event.target.dataset.lmSuppressShortcuts = ""));
    this.root.addEventListener("focusout", () => this.rememberSelection());
    this.root.addEventListener("click", (event) => {
      if (!event.target.closest("select, .ekw-text, .ekw-rules")) this.focus();
    });
    model.on("change:view", () => this.answered());
    // This tells of a lost connection and of a regained one alike. Only a live kernel answers.
    model.on("comm_live_update", () => {
      this.lost();
      this.post({});
    });
    this.answered();
  }

  answered() {
    const view = this.model.get("view");
    if (view.id !== this.view?.id) [this.rule, this.selected, this.panels] = [0, null, {}];
    clearTimeout(this.timer);
    this.view = view;
    this.waiting = this.gone = false;
    this.notice.textContent = "";
    this.root.removeAttribute("aria-busy");
    this.draw();
  }

  wait(reason) {
    this.waiting = true;
    this.notice.textContent = reason;
    this.root.setAttribute("aria-busy", "true");
  }

  lost() {
    this.gone = true;
    this.wait(GONE);
  }

  post(message) {
    try {
      this.model.send({ id: this.view.id, ...message });
    } catch {
      this.lost();
    }
  }

  send(message) {
    this.waiting = true;
    this.timer = setTimeout(() => this.gone || this.notice.textContent || this.wait(WAITING), PATIENCE_MS);
    this.post(message);
  }

  // Until the kernel answers, keys do nothing but say so: they would label an item that has not been seen.
  act(action) {
    if (this.waiting) this.wait(`${DROPPED} ${this.gone ? GONE : WAITING}`);
    else action();
  }

  press(event) {
    const key = keyOf(event);
    const { tagName } = event.target;
    const ownKey = {
      BUTTON: key === "enter",
      SELECT: !/^(\d|enter)$/.test(key),
      INPUT: event.isComposing,
    };
    if (event.altKey || ownKey[tagName]) return;
    if (this.keys[key]) {
      event.preventDefault();
      event.stopPropagation();
      if (!event.repeat) this.act(this.keys[key]);
    } else if (event.target === this.root && key.length === 1) this.focus();
  }

  focus() {
    const field = this.score ?? this.markable.find((panel) => panel.dataset.side === (this.selected?.side ?? "target"));
    (field ?? this.root).focus({ preventScroll: true });
  }

  rememberSelection() {
    this.selected = selectedIn(this.markable) ?? this.selected;
  }

  get markable() {
    return Object.values(this.panels).filter((panel) => panel.dataset.side);
  }

  get marks() {
    return this.view.saved?.errors ?? [];
  }

  button(label, action, { key, shown = key && capital(key), tone, pressed, repeats } = {}) {
    const control = make("button", { "data-tone": tone, "aria-pressed": pressed }, label, shown && make("kbd", {}, shown));
    control.onmousedown = (event) => event.preventDefault(); // keeps the selection
    // The second half of a double click would label the next item unseen.
    control.onclick = (event) => (this.focus(), (event.detail < 2 || repeats) && this.act(action));
    if (key) this.keys[key] = action;
    return control;
  }

  saveAndMove(save) {
    this.send({ save, move: "unlabelled" });
  }

  verdictControls(choose) {
    return ["pass", "fail"].map((label) => this.button(capital(label), () => choose(label), { key: label[0], tone: label }));
  }

  pairControls() {
    return Object.entries(PREFERENCES).map(([label, name]) =>
      this.button(capital(name), () => this.saveAndMove({ label }), { key: label[0] }));
  }

  scoreControls() {
    const { refusal, saved, scale } = this.view;
    const value = refusal ? this.typed : saved?.score;
    this.score = make("input", { "aria-label": "Score", inputmode: "decimal", placeholder: "Score", value });
    const save = () => this.saveAndMove({ score: (this.typed = this.score.value.normalize("NFKC")) });
    return [this.score, scale && make("span", { class: "ekw-hint" }, scale), this.button("Save", save, { key: "enter" })];
  }

  errorControls() {
    const mark = (severity) => {
      this.rememberSelection();
      const span = this.selected && this.selected.end > this.selected.start ? this.selected : {};
      this.send({ save: { errors: [...this.marks, { ...span, severity, category: this.category.value || null }] } });
    };
    return [
      ...SEVERITIES.map((name, at) => this.button(capital(name), () => mark(name), { key: `${at + 1}`, tone: name })),
      this.category,
      this.button(this.marks.length ? "Done" : "No errors", () => this.saveAndMove({ errors: this.marks }), { key: "enter" }),
    ];
  }

  get ruleLabels() {
    return this.unfinished.get(this.view.id) ?? this.view.saved?.rule_labels ?? {};
  }

  labelRule(at, label) {
    const { id, rules, saved } = this.view;
    const labels = { ...this.ruleLabels, [rules[at].id]: label };
    const open = rules.findIndex((rule) => !Object.hasOwn(labels, rule.id));
    this.unfinished.set(id, labels);
    this.rule = at + 1 < rules.length ? at + 1 : Math.max(open, 0);
    this.draw();
    if (open >= 0) return;
    this.unfinished.delete(id);
    if (saved?.rule_labels && at + 1 < rules.length) this.send({ save: { rules: labels } });
    else this.saveAndMove({ rules: labels });
  }

  ruleControls() {
    const step = (by) => {
      this.rule = Math.min(Math.max(this.rule + by, 0), this.view.rules.length - 1);
      this.draw();
    };
    Object.assign(this.keys, { arrowup: () => step(-1), arrowdown: () => step(1) });
    const hint = make("span", { class: "ekw-hint" }, "↑ ↓ choose a rule. The item is saved once each has a label.");
    return [...this.verdictControls((label) => this.labelRule(this.rule, label)), hint];
  }

  ruleRows(labelling) {
    return this.view.rules.map((rule, at) => {
      const given = this.ruleLabels[rule.id];
      const choices = ["pass", "fail"].map((label) =>
        this.button(label, () => this.labelRule(at, label), { tone: label, pressed: String(given === label) }));
      return make("li", { "aria-current": labelling && at === this.rule ? "true" : null },
        directed(make("span", {}, rule.text)), ...(labelling ? choices : [given]));
    });
  }

  chips() {
    const { read_only, texts } = this.view;
    return this.marks.map((mark) => {
      const span = characters(texts[TEXT_OF_SIDE[mark.side]] ?? "").slice(mark.start, mark.end).slice(0, 40).join("");
      const name = [mark.severity, mark.category, mark.start == null ? "no span" : `“${span}”`].filter(Boolean).join(" · ");
      if (read_only) return this.button(name, () => {}, { tone: mark.severity });
      const rest = this.marks.filter((other) => other !== mark);
      const remove = () => this.send({ save: rest.length ? { errors: rest } : {} });
      return this.button(`${name} ×`, remove, { key: this.score ? null : "backspace", shown: null, tone: mark.severity });
    });
  }

  panel(name, marking) {
    const side = { output: "target", input: this.view.has_source ? "source" : undefined }[name];
    const element = directed(make("div", { class: `ekw-text ekw-${name}` },
      ...marked(this.view.texts[name], this.marks.filter((mark) => mark.side === side))));
    if (marking && side) {
      // Editable only so that it has a caret to select with. An input method's text cannot be refused, so is undone.
      Object.assign(element, { contentEditable: true, spellcheck: false, oninput: () => this.draw() });
      element.dataset.side = side;
      element.addEventListener("beforeinput", (event) => event.preventDefault());
    }
    return element;
  }

  controls(way) {
    if (way === "read_only") return [make("span", { class: "ekw-hint" }, "Read-only")];
    const controls = {
      pass_fail: () => this.verdictControls((label) => this.saveAndMove({ label })),
      pair: () => this.pairControls(),
      rules: () => this.ruleControls(),
      score: () => this.scoreControls(),
      errors: () => this.errorControls(),
    }[way]();
    // Beside a caret people type words, and no letter of theirs may wipe the marks.
    if (this.view.saved) controls.push(this.button("Clear", () => this.send({ save: {} }), { key: way === "errors" ? null : "x" }));
    if (this.view.can_undo) controls.push(this.button("Undo", () => this.send({ undo: true }), { key: "ctrl+z", shown: "Ctrl Z" }));
    return controls;
  }

  draw() {
    const { view, root } = this;
    const isPair = "other_output" in view.texts;
    let way = view.read_only ? "read_only" : view.mode;
    if (way === "pass_fail" && isPair) way = "pair";
    else if (way === "pass_fail" && view.rules.length) way = "rules";
    const focused = root.contains(document.activeElement);
    const scrolled = Object.entries(this.panels).map(([name, panel]) => [name, panel.scrollTop]);
    const caret = this.selected && { ...this.selected, start: this.selected.end };
    this.keys = {};
    this.score = null;

    const controls = this.controls(way);
    const headings = Object.entries(isPair ? PAIR_HEADINGS : HEADINGS).filter(([name]) => name in view.texts || name in view.transcripts);
    this.panels = Object.fromEntries(headings.map(([name]) => [name, name in view.transcripts ? talk(view.transcripts[name]) : this.panel(name, way === "errors")]));
    root.replaceChildren(...[
      make("header", {},
        make("span", { class: "ekw-title" }, `Item ${count(view.position)} of ${count(view.total)}`),
        make("span", { class: "ekw-saved", "data-tone": view.saved?.label }, describe(view)),
        view.others && make("span", { class: "ekw-hint" }, `labelled by ${view.others} other${view.others > 1 ? "s" : ""}`),
        make("progress", { value: view.total - view.left, max: view.total, "aria-label": "Labelled" }),
        make("span", { class: "ekw-hint", role: "status" }, progress(view))),
      make("div", { class: "ekw-texts" }, ...headings.map(([name, heading]) =>
        make("div", {}, make("div", { class: "ekw-heading" }, heading), this.panels[name]))),
      make("ol", { class: "ekw-rules", "aria-label": "Rules" }, ...this.ruleRows(way === "rules")),
      make("div", { class: "ekw-marks" }, ...this.chips()),
      make("footer", {}, ...controls,
        make("span", { class: "ekw-hint ekw-unfocused" }, "Click here to use the keys."),
        make("nav", {},
          this.button("Previous", () => this.send({ move: -1 }), { key: "k", repeats: true }),
          this.button("Next", () => this.send({ move: 1 }), { key: "j", repeats: true }))),
      way === "errors" && make("div", { class: "ekw-hint" }, SELECTING),
      this.notice,
      view.refusal && make("div", { class: "ekw-bad", role: "alert" }, view.refusal),
      !view.left && make("div", { class: "ekw-good" }, "Every item is labelled and saved."),
    ].filter(Boolean));

    this.selected = caret;
    if (focused) {
      this.focus();
      this.score?.select();
      if (caret) placeCaret(this.panels[TEXT_OF_SIDE[caret.side]], caret.end);
    }
    for (const [name, top] of scrolled) this.panels[name].scrollTop = top;
  }
}

const render = ({ model, el }) => el.append(new Labeller(model).root);
