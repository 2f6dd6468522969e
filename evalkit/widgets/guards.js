// What the kernel cannot do for the launcher's controls, since it hears of them too late.

// Jupyter drops a message of over 10 MB without a word, and the control that sent it is deaf from then on.
const MOST_PASTED_BYTES = 4e6

function render({ model, el }) {
  const ended = new AbortController()
  const on = (type, selector, act) => document.addEventListener(type, event => {
    if (event.target.closest?.(selector) && el.closest(".ekw-launcher")?.contains(event.target)) act(event, event.target)
  }, { capture: true, signal: ended.signal })

  // The second click of a pair would act again, or press whatever the first one brought under the pointer.
  on("click", "button:not(.ekw-square)", event => event.detail > 1 && event.stopPropagation())

  // A letter typed in a menu chooses an option. JupyterLab would take it to add, cut or change a cell.
  on("focusin", "select", (_, menu) => (menu.dataset.lmSuppressShortcuts = ""))

  let wasBlank = false
  on("beforeinput", "input, textarea", (event, field) => {
    const tooLong = new Blob([field.value, event.data ?? ""]).size > MOST_PASTED_BYTES
    wasBlank = !field.value.trim()
    field.setCustomValidity(tooLong ? "That is too much to paste. Save it as a file, and upload that." : "")
    if (tooLong) {
      event.preventDefault()
      field.reportValidity()
    }
  })

  // A field is sent when it is left. A button that waits for one must hear sooner that it is filled or emptied.
  const send = field => field.dispatchEvent(new Event("change", { bubbles: true }))
  on("input", ".ekw-needed", (_, field) => (wasBlank || !field.value.trim()) && send(field))
  on("focusout", ".ekw-needed", (_, field) => {
    // The browser sees no change in a text that was wiped and typed again, while the kernel has its first letter alone.
    send(field)
    // Jupyter holds a change back until the last is answered. It holds back neither a click nor this message.
    model.send({ id: field.closest(".ekw-needed").className.match(/ekw-id-(\w+)/)[1], text: field.value })
  })
  return () => ended.abort()
}
