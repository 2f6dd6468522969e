// Shared by the case browser and the labeller.
const RIGHT_TO_LEFT = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}]/u;
const MARKUP = /\{[^{}]*\}|<[^<>]*>|%(\(\w+\)|\d+\$)?[a-z]|\$\w+|https?:\S+/g;

/** Sets a text's direction by most of its words. A browser goes by the first letter, which may be a placeholder's. */
function directed(node) {
  const found = node.textContent.slice(0, 2000).replace(MARKUP, " ").match(/\p{L}[\p{L}\p{M}]*/gu) ?? [];
  return Object.assign(node, { dir: 2 * found.filter((word) => RIGHT_TO_LEFT.test(word)).length > found.length ? "rtl" : "auto" });
}
