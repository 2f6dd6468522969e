// Sends a file in pieces, each when the kernel asks for it, since Jupyter drops a message of over 10 MB.

const PIECE_BYTES = 2 ** 21

function render({ model, el }) {
  const button = Object.assign(document.createElement("button"), { textContent: "Upload a file" })
  const chooser = Object.assign(document.createElement("input"), { type: "file", hidden: true })
  let file, id
  button.onclick = () => chooser.click()
  chooser.onchange = () => {
    file = chooser.files[0]
    id = Math.random()
    chooser.value = ""  // so that the same file can be chosen again
    if (file) model.send({ id, name: file.name, size: file.size })
  }
  model.on("msg:custom", async wanted => {
    if (wanted.id !== id) return
    try {
      model.send({ id: wanted.id }, undefined, [await file.slice(wanted.from, wanted.from + PIECE_BYTES).arrayBuffer()])
    } catch {
      model.send({ id: wanted.id })
    }
  })
  el.append(button, chooser)
}
