// The launcher's part, after browser.js. A shadow root keeps the browser's ids and styles from the notebook's.
function render({ model, el }) {
  const host = el.appendChild(document.createElement("div")), root = host.attachShadow({ mode: "open" });
  host.setAttribute("data-lm-suppress-shortcuts", "");
  let state = {}, run;

  async function draw() {
    const content = model.get("content");
    if (!content.cases) return (run = undefined), root.replaceChildren();
    const data = await unpacked(content.cases);
    if (content !== model.get("content")) return; // newer results came meanwhile
    if (run !== content.run) [state, run, root.innerHTML] = [{}, content.run, model.get("frame")];
    const scrolled = root.getElementById("cases").scrollTop;
    root.querySelector(".ek").onkeydown = browse(root, data, state, (next) => (state = next));
    root.getElementById("cases").scrollTop = scrolled;
  }

  model.on("change:content", draw);
  draw();
  return () => model.off("change:content", draw);
}
