// Draws the labeller's `view`, and sends keys and clicks to the kernel. Texts only ever become text nodes.

const SEVERITIES = ["minor", "major", "critical"];
const CATEGORIES = ["accuracy", "fluency", "terminology", "style", "locale", "other"];
const HEADINGS = { input: "Input", expected: "Expected", output: "Output", other_output: "Other output" };

function make(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) element.setAttribute(name, value);
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

// Offsets count code points, as Python's do.
const characters = (text) => Array.from(text);
const hasSpan = (mark) => mark.start != null && mark.side !== "source";

function marked(text, marks) {
  const letters = characters(text);
  const spans = marks.filter(hasSpan).sort((a, b) => SEVERITIES.indexOf(b.severity) - SEVERITIES.indexOf(a.severity));
  const cuts = [...new Set([0, letters.length, ...spans.flatMap((mark) => [mark.start, mark.end])])].sort((a, b) => a - b);
  return cuts.slice(1).map((end, at) => {
    const piece = letters.slice(cuts[at], end).join("");
    const worst = spans.find((mark) => mark.start < end && end <= mark.end);
    return worst ? make("mark", { "data-tone": worst.severity }, piece) : piece;
  });
}

function selectedIn(element) {
  const selection = getSelection();
  if (selection.isCollapsed || !selection.getRangeAt(0).intersectsNode(element)) return {};
  const range = selection.getRangeAt(0);
  const offset = (node, at) => {
    const before = new Range();
    before.selectNodeContents(element);
    if (before.comparePoint(node, at) <= 0) before.setEnd(node, at);
    return characters(before.toString()).length;
  };
  return { start: offset(range.startContainer, range.startOffset), end: offset(range.endContainer, range.endOffset) };
}

function describe(saved) {
  const errors = saved?.errors && `${saved.errors.length || "no"} error${saved.errors.length === 1 ? "" : "s"}`;
  return saved ? `saved: ${[saved.label, saved.score, errors].filter((part) => part != null).join(", ")}` : "";
}

function render({ model, el }) {
  // The data attribute keeps JupyterLab's own one-letter shortcuts out.
  const root = make("div", { class: "ekw-labeller mathjax_ignore tex2jax_ignore", tabindex: 0, "data-lm-suppress-shortcuts": "" });
  const category = make("select", { "aria-label": "Category" }, make("option", { value: "" }, "no category"));
  category.append(...CATEGORIES.map((name) => make("option", {}, name)));
  let keys, field, waiting;

  function draw() {
    const view = model.get("view");
    const { mode, saved, texts } = view;
    const marks = saved?.errors ?? [];
    const focused = root.contains(document.activeElement);
    const typed = view.refusal ? field?.value : saved?.score;
    keys = {};
    waiting = false;

    // Until the kernel answers, keys do nothing: they would label an item that has not been seen.
    const send = (message) => {
      if (!waiting) model.send({ id: view.id, ...message });
      waiting = true;
    };
    const button = (label, key, shown, action, tone) => {
      const control = make("button", { "data-tone": tone }, label, shown && make("kbd", {}, shown));
      control.onmousedown = (event) => event.preventDefault(); // keeps the selection
      control.onclick = () => (action(), (field ?? root).focus({ preventScroll: true }));
      if (key) keys[key] = action;
      return control;
    };
    const saveAndMove = (save) => send({ save, move: "unlabelled" });

    const output = make("div", { class: "ekw-text ekw-output", dir: "auto" }, ...marked(texts.output ?? "", marks));
    let controls = [];
    field = null;
    if (view.read_only) {
      controls = [make("span", { class: "ekw-hint" }, "Read-only")];
    } else if (mode === "pass_fail") {
      controls = [["Pass", "p"], ["Fail", "f"]].map(([name, key]) => {
        const label = name.toLowerCase();
        return button(name, key, key.toUpperCase(), () => saveAndMove({ label }), label);
      });
    } else if (mode === "score") {
      field = make("input", { "aria-label": "Score", inputmode: "decimal", placeholder: view.range?.join(" to ") ?? "Score", value: typed });
      controls = [field, button("Save", "enter", "Enter", () => saveAndMove({ score: field.value }))];
    } else {
      // Editable only so that it has a caret to select with.
      field = Object.assign(output, { contentEditable: true, spellcheck: false, oninput: draw });
      output.addEventListener("beforeinput", (event) => event.preventDefault());
      const mark = (severity) => send({ save: { errors: [...marks, { ...selectedIn(output), severity, category: category.value || null }] } });
      controls = SEVERITIES.map((name, at) => button(name[0].toUpperCase() + name.slice(1), `${at + 1}`, `${at + 1}`, () => mark(name), name));
      controls.push(category, button(marks.length ? "Done" : "No errors", "enter", "Enter", () => saveAndMove({ errors: marks })));
    }
    if (saved && !view.read_only) controls.push(button("Clear", "x", "X", () => send({ save: {} })));

    const chips = marks.map((mark) => {
      const quoted = hasSpan(mark) ? `“${characters(texts.output).slice(mark.start, mark.end).slice(0, 40).join("")}”` : "no span";
      const rest = marks.filter((other) => other !== mark);
      const remove = () => view.read_only || send({ save: rest.length ? { errors: rest } : {} });
      const name = [mark.severity, mark.category, quoted].filter(Boolean).join(" · ");
      return button(view.read_only ? name : `${name} ×`, "backspace", null, remove, mark.severity);
    });
    const panels = Object.entries(HEADINGS).filter(([name]) => name in texts).map(([name, heading]) =>
      make("div", {}, make("div", { class: "ekw-heading" }, heading),
        name === "output" ? output : make("div", { class: "ekw-text", dir: "auto" }, texts[name])));
    const count = (number) => number.toLocaleString("en");
    const selecting = "Select the error with the mouse, or Shift and the arrows, then give its severity. Backspace removes the last.";

    root.replaceChildren(...[
      make("header", {},
        make("span", { class: "ekw-title" }, `Item ${count(view.position)} of ${count(view.total)}`),
        make("span", { class: "ekw-saved", "data-tone": saved?.label }, describe(saved)),
        make("progress", { value: view.labelled, max: view.total, "aria-label": "Labelled" }),
        make("span", { class: "ekw-hint", role: "status" }, `${count(view.labelled)} labelled`)),
      make("div", { class: "ekw-texts" }, ...panels),
      make("div", { class: "ekw-marks" }, ...chips),
      make("footer", {}, ...controls,
        make("span", { class: "ekw-hint ekw-unfocused" }, "Click here to use the keys."),
        make("span", { class: "ekw-gap" }),
        button("Previous", "k", "K", () => send({ move: -1 })),
        button("Next", "j", "J", () => send({ move: 1 }))),
      field === output && make("div", { class: "ekw-hint" }, selecting),
      view.refusal && make("div", { class: "ekw-bad", role: "alert" }, view.refusal),
      view.labelled === view.total && make("div", { class: "ekw-good" }, "Every item is labelled and saved."),
    ].filter(Boolean));
    if (focused) (field ?? root).focus({ preventScroll: true });
    if (focused) field?.select?.();
  }

  root.addEventListener("keydown", (event) => {
    const key = event.key.toLowerCase();
    const own = event.target === category || (key === "enter" && event.target.tagName === "BUTTON");
    const editing = event.target.tagName === "INPUT" && key === "backspace";
    if (own || editing || event.ctrlKey || event.metaKey || event.altKey || !keys[key]) return;
    event.preventDefault();
    event.stopPropagation();
    if (!event.repeat) keys[key]();
  });
  root.addEventListener("focus", () => field?.focus({ preventScroll: true }));
  el.append(root);
  model.on("change:view", draw);
  draw();
}

export default { render };
