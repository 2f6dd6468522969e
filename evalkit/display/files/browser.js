// The case browser. Users' and models' text enters the page only as text nodes, or in conversations, which are
// HTML that display.html has escaped.
const PAGE = 20;
const MOST_DIFF_CELLS = 1e6;
const MOST_DIFF_CHARACTERS = 20_000; // longer outputs are compared by line
const MOST_OPTION_CHARACTERS = 24;
const FILTERS = ["search", "candidate", "slice", "grader", "status", "outcome", "change", "baseline", "order"];
const tones = { won: "good", lost: "bad", ...{{ tones | tojson }} };

const unpacked = (bytes) => new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
const parsed = (html) => Object.assign(document.createElement("template"), { innerHTML: html }).content;
const verdict = (row) => (row.status !== "scored" || row.passed === null ? row.status : row.passed ? "pass" : "fail");
const counted = (count) => count.toLocaleString("en");

/** Each case with its rows. They come as columns, in which each distinct value stands once. */
function casesIn(data) {
  const [caseColumns, rowColumns] = [data.cases, data.rows].map(Object.entries);
  function record(columns, at) {
    const fields = {};
    for (const [name, { values, codes }] of columns) fields[name] = values[codes[at]];
    return fields;
  }
  const cases = data.cases.case_id.codes.map((_, at) => ({ fields: record(caseColumns, at), input: data.inputs?.values[data.inputs.codes[at]], rows: [] }));
  data.case.forEach((position, at) => cases[position].rows.push(record(rowColumns, at)));
  return cases;
}

// Searching

const folded = (text) => text.normalize("NFKC").toLowerCase();
const plain = (html) => (html ? parsed(html).textContent : "");
const termsOf = (query) => Array.from(folded(query).matchAll(/["“]([^"“”]+)["”]?|\S+/g), ([word, phrase]) => phrase ?? word);
const caseText = (item) => (item.text ??= folded([Object.values(item.fields), plain(item.input)].flat(3).join("\n")));
const rowText = (row) => (row.text ??= folded([row.output, plain(row.transcript), row.label, row.reason, row.held, row.rules].flat(2).join("\n")));

// Differences

const segmenter = new Intl.Segmenter(undefined, { granularity: "word" });
const words = (text) => text.length > MOST_DIFF_CHARACTERS ? text.split(/(?<=\n)/) : Array.from(segmenter.segment(text), (part) => part.segment);

/** For both lists of words, which ones lie outside their longest common subsequence. */
function changed(a, b) {
  let start = 0, n = a.length, m = b.length;
  while (start < n && start < m && a[start] === b[start]) start++;
  while (n > start && m > start && a[n - 1] === b[m - 1]) n--, m--;
  const inA = a.map((_, at) => at >= start && at < n), inB = b.map((_, at) => at >= start && at < m);
  if ((n - start) * (m - start) > MOST_DIFF_CELLS) return [inA, inB];
  const common = Array.from({ length: n - start + 1 }, () => new Uint16Array(m - start + 1));
  const same = (i, j) => a[start + i] === b[start + j];
  for (let i = n - start - 1; i >= 0; i--)
    for (let j = m - start - 1; j >= 0; j--)
      common[i][j] = same(i, j) ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
  for (let i = 0, j = 0; i < n - start && j < m - start; ) {
    if (same(i, j)) inA[start + i++] = inB[start + j++] = false;
    else if (common[i + 1][j] >= common[i][j + 1]) i++;
    else j++;
  }
  return [inA, inB];
}

function marked(parts, flags, tag) {
  const runs = [];
  parts.forEach((part, at) => {
    const on = flags[at] || (part === " " && flags[at - 1] && flags[at + 1]) || false;
    runs.at(-1)?.on === on ? (runs.at(-1).text += part) : runs.push({ on, text: part });
  });
  return runs.map(({ on, text }) => (on ? element(tag, "", text) : text));
}

// Drawing

const pictured = (text) => text.replace(/[\0-\x08\v\f\x0e-\x1f]/g, (c) => String.fromCharCode(0x2400 + c.charCodeAt(0)));

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), className ? { className } : null);
  for (const child of children.flat()) if (child) node.append(typeof child === "string" ? pictured(child) : child);
  return node;
}

{% include "direction.js" %}

/** Four digits, or all of them where fewer would make it a whole number. */
function figure(score) {
  const short = Number(score.toPrecision(4));
  return String(Number.isInteger(short) ? Number(score.toPrecision(12)) : short);
}

/** Names for a narrow menu. Long ones lose the beginning that they share with another, so that they differ in view. */
function toldApart(names) {
  const shared = (one, other) => one.split("").findIndex((letter, at) => letter !== other[at]);
  return names.map((name) => {
    const alike = Math.max(...names.map((other) => (other !== name && other.startsWith(name) ? name.length : shared(name, other))));
    return name.length > MOST_OPTION_CHARACTERS && alike > 12 ? `${name.slice(0, 5)}…${name.slice(alike - 5)}` : name;
  });
}

const text = (className, content) => directed(element("div", `text ${className}`, content));
// A reason may quote more words than it has of its own, so its first word sets its direction.
const remark = (reason) => Object.assign(element("div", "text reason", reason), { dir: "auto" });
const badge = (word, tone = word) => element("span", `ek-badge ek-${Object.hasOwn(tones, tone) ? tones[tone] : "plain"}`, word);
const line = (className, mark, subject, reason) =>
  element("div", className, mark, subject && text("", subject), reason && remark(reason));

function grade(row, wording, changed) {
  const plainPass = row.passed !== null && row.score === row.passed;
  const score = row.score === null || plainPass ? "" : figure(row.score);
  const word = verdict(row), rules = row.rules ?? [];
  const values = [row.label, score].filter(Boolean).join(", ");
  const mark = badge(word === "scored" && values ? values : word, word);
  const subject = [row.grader, word !== "scored" && values].filter(Boolean).join(": ");
  return [
    line("grade", mark, subject, !rules.length && row.reason),
    ...rules.map(([id, found, reason]) =>
      line("grade rule", badge(changed.get(id) ?? found), wording.get(id) ?? id, reason)),
  ];
}

const trail = (steps) => element("details", "trail", element("summary", "", `Trail of ${steps.length} requests`),
  steps.flatMap(([step, model, reply]) => [element("b", "", `${step}, ${model}`), text("", reply)]));

// The browser

/** Shows `data` in the controls under `root`, filtered as `state` says. `keep` is given each new state.
 * Returns the handler of its keys. */
function browse(root, data, state, keep) {
  const $ = (id) => root.getElementById(id);
  const cases = casesIn(data), candidates = data.rows.candidate.values, graders = (data.rows.grader?.values ?? []).filter(Boolean);
  const paired = data.baseline !== null && candidates.length > 1;
  const baselines = new Map(data.baselines), slices = new Map(data.slices);
  const turners = root.querySelectorAll("[data-turn]");
  let chosen, matches, page;

  const against = (candidate) => baselines.get(candidate) ?? chosen.baseline;
  const isShown = ({ candidate }) =>
    !chosen.candidate || candidate === chosen.candidate || candidate === data.reference || (paired && candidate === against(chosen.candidate));

  function mean({ rows }, names, grader = data.primary) {
    const own = rows.filter((row) => names.includes(row.candidate) && row.score !== null && (!grader || (row.grader ?? grader) === grader));
    return own.reduce((sum, row) => sum + row.score, 0) / own.length;
  }

  const gain = (item, candidate) => data.sign * (mean(item, [candidate]) - mean(item, [against(candidate)]));

  function outcome(item, candidate) {
    if (!paired || candidate === against(candidate)) return "";
    const gap = gain(item, candidate);
    return Number.isNaN(gap) ? "" : Math.abs(gap) <= 1e-12 * Math.abs(mean(item, [candidate])) ? "tied" : gap > 0 ? "won" : "lost";
  }

  /** By rule: whether this row "fixed" or "broke" it, against the baseline's row. */
  function changes({ rows }, row) {
    const base = paired && rows.find((other) => other.candidate === against(row.candidate) && other.repeat === row.repeat && other.grader === row.grader);
    const before = new Map(base?.rules ?? []), names = { "fail pass": "fixed", "pass fail": "broke" };
    return new Map((row.rules ?? []).map(([id, found]) => [id, names[`${before.get(id)} ${found}`]]));
  }

  function filter() {
    chosen = Object.fromEntries(FILTERS.map((id) => [id, $(id).value]));
    const { candidate, slice, grader, status, change, order } = chosen;
    const names = candidate ? [candidate] : candidates, terms = termsOf(chosen.search);
    const fitsRow = (item, row) =>
      (!grader || row.grader === grader || !row.grader) &&
      (!status || status === row.status || status === verdict(row)) &&
      (!change || changes(item, row).values().some((each) => each === change));
    const fits = (item, name) =>
      item.rows.some((row) => row.candidate === name && fitsRow(item, row)) && (!chosen.outcome || outcome(item, name) === chosen.outcome);
    const holds = (item, term) => caseText(item).includes(term) || item.rows.some((row) => isShown(row) && rowText(row).includes(term));
    const within = slice ? slices.get(slice).map((at) => cases[at]) : cases;
    matches = within.filter((item) => names.some((name) => fits(item, name)) && terms.every((term) => holds(item, term)));
    if (!order) return;
    const score = (item) => mean(item, names, grader || data.primary);
    const loss = (item) => Math.min(...names.filter((name) => name !== against(name)).map((name) => gain(item, name)).filter(Number.isFinite));
    const key = { "lowest score": score, "highest score": (item) => -score(item), "worst loss": loss }[order];
    for (const item of matches) item.key = key(item);
    matches.sort((a, b) => Number.isNaN(a.key) - Number.isNaN(b.key) || a.key - b.key); // a case without a score comes last
  }

  /** Each pane's output, with what it adds to the baseline's marked, and in the baseline's what any other lacks. */
  function outputs(panes) {
    const base = paired && $("marks").checked && panes.find(([row]) => row.candidate === against(chosen.candidate) && row.output);
    if (!base) return panes.map(([row]) => row.output);
    const theirs = words(base[0].output), lacking = theirs.map(() => false);
    const texts = panes.map(([row]) => {
      if (!row.output || row.output === base[0].output) return row.output;
      const ours = words(row.output), [removed, added] = changed(theirs, ours);
      removed.forEach((flag, at) => (lacking[at] ||= flag));
      return marked(ours, added, "ins");
    });
    return texts.with(panes.indexOf(base), marked(theirs, lacking, "del"));
  }

  function transcript(html) {
    const talk = parsed(html);
    for (const image of talk.querySelectorAll("img")) if (data.pictures[image.dataset.image]) image.src = data.pictures[image.dataset.image];
    talk.querySelectorAll(".ek-said").forEach(directed);
    return talk;
  }

  function card(item) {
    const { case_id: id, rules = [], ...fields } = item.fields, baseline = paired && against(chosen.candidate);
    const rows = item.rows.filter(isShown);
    const panes = [...Map.groupBy(rows, (row) => JSON.stringify([row.candidate, row.repeat])).values()];
    panes.sort(([a], [b]) => (b.candidate === baseline) - (a.candidate === baseline));
    const texts = outputs(panes), wording = new Map(rules);
    const shown = Object.entries(fields).filter(([, value]) => value);
    const isTag = ([name, value]) => value.length < 40 && !["input", "expected", "output", "other_output"].includes(name);
    const pane = (own, at) => {
      const [{ candidate, repeat, output, status, held, trail: steps }] = own;
      const result = paired && candidate === against(candidate) ? "baseline" : outcome(item, candidate);
      const name = candidate + (data.rows.repeat?.values.length > 1 ? `, repeat ${repeat}` : "");
      const answered = output || (output === "" && status === "scored");
      return element("div", "pane", element("h4", "", element("bdi", "", name), result && badge(result)),
        held ? line("grade", badge("held"), held) : own[0].transcript ? transcript(own[0].transcript) : answered && text("output", texts[at]),
        own.flatMap((row) => grade(row, wording, changes(item, row))), steps?.length && trail(steps));
    };
    const article = element("article", "",
      element("h3", "", element("bdi", "", id), shown.filter(isTag).map(([name, value]) => element("small", "", `${name}: `, element("bdi", "", value)))),
      item.input && element("div", "field", element("span", "", "input"), transcript(item.input)),
      shown.filter((field) => !isTag(field)).map(([name, value]) => element("div", "field", element("span", "", name), text("", value))),
      element("div", "panes", panes.map(pane)));
    return Object.assign(article, { tabIndex: -1 });
  }

  const exists = (wanted) => wanted >= 0 && wanted * PAGE < matches.length;

  function show(wanted) {
    page = exists(wanted) ? wanted : 0;
    const first = page * PAGE, shown = matches.slice(first, first + PAGE);
    const among = matches.length < cases.length ? ` that match, among ${counted(cases.length)}` : "";
    const inUse = FILTERS.filter((id) => chosen[id] && !$(id).parentNode.hidden);
    $("cases").replaceChildren(...shown.map(card));
    $("cases").scrollTop = 0;
    $("count").textContent = shown.length ? `Cases ${counted(first + 1)} to ${counted(first + shown.length)} of ${counted(matches.length)}${among}` : "No case matches.";
    $("chosen").textContent = inUse.map((id) => `${$(id).ariaLabel ?? "Search"}: ${chosen[id]}`).join(" · ");
    for (const button of turners) button.disabled = !exists(page + Number(button.dataset.turn));
    keep({ ...chosen, page });
  }

  function turn(by) {
    if (!exists(page + by)) return;
    show(page + by);
    $("browser").scrollIntoView({ block: root === document ? "start" : "nearest" });
    $("cases").firstChild.focus({ preventScroll: true });
  }

  function step(by) {
    const cards = [...$("cases").children], at = cards.indexOf(root.activeElement?.closest("article"));
    const next = cards[at < 0 ? 0 : at + by];
    if (next) return next.focus({ preventScroll: true }), next.scrollIntoView({ block: "nearest" });
    if (!exists(page + by)) return;
    turn(by);
    if (by < 0) $("cases").lastChild.focus();
  }

  /** A menu with nothing to choose is hidden. One that has not changed is left alone, as it may be open. */
  function offer(id, values, { useful = values.length > 1, labels = toldApart(values), otherwise = "" } = {}) {
    const menu = $(id), offered = [...menu.options].filter((option) => option.value), wanted = state[id];
    if (offered.map((option) => option.value).join() !== values.join()) {
      for (const option of offered) option.remove();
      menu.append(...values.map((value, at) => Object.assign(new Option(labels[at], value), { title: value })));
    }
    menu.value = values.includes(wanted) ? wanted : otherwise;
    menu.parentNode.hidden = !useful;
  }

  const has = (column, test) => Boolean(data.rows[column]?.values.some(test));
  const scored = has("score", (score) => score !== null);
  offer("candidate", candidates);
  offer("slice", [...slices.keys()], { useful: slices.size, labels: Array.from(slices, ([name, within]) => `${name} (${counted(within.length)})`) });
  offer("grader", graders);
  offer("status", [...(has("passed", (passed) => passed !== null) ? ["pass", "fail"] : []), ...data.rows.status.values]);
  offer("outcome", ["won", "lost", "tied"], { useful: paired });
  offer("change", ["fixed", "broke"], { useful: paired && has("rules", (rules) => rules.length) });
  offer("baseline", candidates, { useful: paired && !baselines.size, otherwise: data.baseline });
  offer("order", ["lowest score", "highest score", ...(paired ? ["worst loss"] : [])], { useful: scored });
  $("search").value = state.search ?? "";
  if (data.reference) $("candidate").parentNode.firstChild.data = $("candidate").ariaLabel = "Checker";
  $("note").textContent = data.note;
  $("marks").parentNode.hidden = !paired;
  $("marks").oninput = () => show(page);
  $("filters").oninput = () => (filter(), show(0));
  for (const button of turners) button.onclick = () => turn(Number(button.dataset.turn));
  filter();
  show(state.page ?? 0);

  const keys = { "/": () => $("search").focus(), j: () => step(1), k: () => step(-1), n: () => turn(1), p: () => turn(-1) };
  return (event) => {
    const typing = event.target.matches("#search, select");
    if (event.key === "Enter" && event.target === $("search")) step(1);
    if (typing || event.ctrlKey || event.metaKey || event.altKey || !keys[event.key]) return;
    event.preventDefault();
    keys[event.key]();
  };
}
