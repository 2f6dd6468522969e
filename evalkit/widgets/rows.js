// A page of a listing. Each row ends in a button, which style.css stretches over it.

function render({ model, el }) {
  function draw() {
    const { html = "", openers = [] } = model.get("page"), focused = el.querySelector("button:focus")?.ariaLabel
    el.innerHTML = html
    el.querySelectorAll("tbody tr").forEach((row, at) => {
      const opener = Object.assign(document.createElement("button"), { ariaLabel: openers[at], textContent: "›" })
      opener.onclick = () => model.send(openers[at])
      row.insertCell().append(opener)
      if (opener.ariaLabel === focused) opener.focus({ preventScroll: true })
    })
  }
  model.on("change:page", draw)
  draw()
  return () => model.off("change:page", draw)
}
