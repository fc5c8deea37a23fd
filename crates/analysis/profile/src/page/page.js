// Fills the page's lists and tables from the profile, and tracks the kernel and the line that the reader has selected.
/* global byId, createElement, grouped, percent, inUnits, duration, BYTES, FLOPS, TimelineView, drawRoofline */

/** @type {Profile} */
const profile = JSON.parse(byId("data").textContent ?? "");
/** @type {[Metric, string, string][]} */
const METRICS = [
  ["instructions", "Instructions", "PTX instructions, once for each warp"],
  ["divergent_branches", "Divergent", "Branches at which a warp's lanes parted"],
  ["global_sectors", "Sectors", "32-byte sectors of global memory"],
  ["ideal_sectors", "Ideal", "Sectors that the same bytes would need if adjacent"],
  ["shared_wavefronts", "Wavefronts", "Passes over shared memory's banks"],
  ["shared_conflicts", "Conflicts", "Wavefronts beyond the ideal"],
  ["atomic_conflicts", "Contended", "Atomics that waited for another lane of their warp"],
  ["local_bytes", "Local", "Bytes of local memory"],
];
/**
 * The metric that shows each kind of advice best.
 * @type {Map<string | undefined, Metric>}
 */
const METRIC_FOR_ADVICE = new Map([
  ["uncoalesced", "global_sectors"],
  ["bank-conflicts", "shared_conflicts"],
  ["shared-operands", "shared_wavefronts"],
  ["divergence", "divergent_branches"],
  ["atomic-contention", "atomic_conflicts"],
  ["local-memory", "local_bytes"],
]);
/** How many lines are shown around those that ran. */
const CONTEXT_LINES = 4;
/** A kernel with more instructions than this shows only those of the selected line. */
const MAX_INSTRUCTIONS = 3000;
const MAX_TOTALS = 200;
const metric = /** @type {HTMLSelectElement} */ (byId("metric"));
/** @type {{ kernel?: Kernel, place?: Place }} */
const selection = {};

/**
 * @param {HTMLElement} row
 * @param {() => void} action
 */
function makeClickable(row, action) {
  row.tabIndex = 0;
  row.onclick = action;
  row.onkeydown = (event) => event.key === "Enter" && action();
  return row;
}

/**
 * Replaces the children of an element, and hides its section if there is nothing but a heading to show.
 * @param {string} id
 * @param {HTMLElement[]} items
 */
function setChildren(id, items) {
  const all = document.createDocumentFragment();
  for (const item of items) all.append(item);
  byId(id).replaceChildren(all);
  const section = document.getElementById(`${id}-section`);
  if (section) section.hidden = items.every((item) => item.querySelector("th"));
}

/**
 * @param {string} className
 * @param {string} text
 */
function wideRow(className, text) {
  const cell = createElement("td", "", text);
  cell.setAttribute("colspan", "12");
  return createElement("tr", className, cell);
}

/** @param {string} name */
function nameCell(name) {
  return Object.assign(createElement("td", "text", name), { title: name });
}

/** @param {Place} place */
function isSelected({ file, line }) {
  return file !== null && file === selection.place?.file && line === selection.place.line;
}

/**
 * Makes the heading of a table of code with its counts, and a function for its rows.
 * The selected metric sets each row's colour.
 * @param {string} title
 * @param {Counts[]} all
 * @param {typeof METRICS} columns
 */
function codeTable(title, all, columns) {
  const key = /** @type {Metric} */ (metric.value);
  const most = all.reduce((most, counts) => Math.max(most, counts[key]), 1);
  const titles = [["", "Lanes", "Active lanes, on average"], ...columns].map(([, name = "", meaning]) =>
    Object.assign(createElement("th", "", name), { title: meaning }),
  );
  const row = (/** @type {number} */ number, /** @type {string} */ text, /** @type {Counts | undefined} */ counts) => {
    const lanes = counts ? String(Number((counts.active_lanes / counts.instructions).toFixed(1))) : "";
    const cells = [lanes, ...columns.map(([key]) => (counts?.[key] ? grouped(counts[key]) : ""))];
    const element = createElement("tr", "", createElement("td", "number", String(number)), createElement("td", "code", text));
    element.append(...cells.map((cell) => createElement("td", "", cell)));
    element.style.setProperty("--share", String((counts?.[key] ?? 0) / most));
    return element;
  };
  return { heading: createElement("tr", "", createElement("th", ""), createElement("th", "code", title), ...titles), row };
}

/** @param {Kernel} kernel */
function showSource(kernel) {
  const { heading, row } = codeTable("Source", kernel.lines, METRICS.filter(([key]) => kernel[key] > 0));
  const rows = [heading];
  for (const file of new Set(kernel.lines.map((line) => line.file))) {
    const lines = new Map(kernel.lines.filter((line) => line.file === file).map((line) => [line.line, line]));
    const text = Object.hasOwn(profile.sources, file) ? (profile.sources[file] ?? []) : [];
    const around = (/** @type {number} */ line) => Array.from({ length: 2 * CONTEXT_LINES + 1 }, (_, step) => line - CONTEXT_LINES + step);
    const numbers = [...new Set([...lines.keys()].flatMap(around))].filter((line) => lines.has(line) || line - 1 in text);
    rows.push(wideRow("divider", file));
    numbers.forEach((line, index) => {
      if (line > (numbers[index - 1] ?? line) + 1) rows.push(wideRow("divider", "⋯"));
      const element = row(line, text[line - 1] ?? "", lines.get(line));
      element.classList.toggle("chosen", isSelected({ file, line }));
      rows.push(lines.has(line) ? makeClickable(element, () => selectLine(kernel, { file, line })) : element);
      const advice = profile.advice.filter((item) => item.kernel === kernel.name && item.file === file && item.line === line);
      rows.push(...advice.map((item) => wideRow("remark", `${item.message}. ${item.remedy}`)));
    });
  }
  setChildren("source", kernel.lines.length ? rows : [heading, wideRow("divider", "No source lines: build with -lineinfo.")]);
}

/** @param {Kernel} kernel */
function showPtx(kernel) {
  const columns = METRICS.filter(([key]) => key === "instructions" || key === metric.value);
  const { heading, row } = codeTable("PTX", kernel.ptx, columns);
  const isLong = kernel.ptx.length > MAX_INSTRUCTIONS;
  const shown = (isLong && selection.place ? kernel.ptx.filter(isSelected) : kernel.ptx).slice(0, MAX_INSTRUCTIONS);
  const rows = shown.flatMap((instruction, index) => {
    const element = row(instruction.index, instruction.text, instruction);
    element.classList.toggle("chosen", isSelected(instruction));
    if (instruction.file !== null) makeClickable(element, () => selectLine(kernel, instruction));
    return instruction.function === shown[index - 1]?.function ? [element] : [wideRow("divider", instruction.function), element];
  });
  if (isLong) rows.push(wideRow("divider", `${grouped(shown.length)} of ${grouped(kernel.ptx.length)} instructions`));
  setChildren("ptx", [heading, ...rows]);
}

/**
 * Scrolls a pane, and not the page, until a selected row is visible.
 * @param {string} id
 */
function scrollToSelection(id) {
  const frame = byId(id).parentElement;
  const rows = [...byId(id).querySelectorAll("tr")];
  const offsets = rows.filter((row) => row.classList.contains("chosen")).map((row) => row.offsetTop);
  if (!frame || offsets.some((top) => top > frame.scrollTop + 20 && top < frame.scrollTop + frame.clientHeight - 20)) return;
  frame.scrollTop = (offsets[0] ?? 0) - frame.clientHeight / 3;
}

/**
 * @param {Kernel} kernel
 * @param {Place | undefined} place
 */
function selectLine(kernel, place) {
  const focused = document.activeElement?.closest(".panes table");
  selection.place = place;
  showSource(kernel);
  showPtx(kernel);
  ["source", "ptx"].forEach(scrollToSelection);
  /** @type {HTMLElement | null | undefined} */ (focused?.querySelector(".chosen"))?.focus({ preventScroll: true });
}

/** @param {Kernel} kernel */
function describeKernel({ grid, block, launches, counted_launches, sample, occupancy, roofline }) {
  const scaled = sample ? `, scaled up from a sample of ${grouped(sample.blocks)} of ${grouped(sample.of)} blocks` : "";
  const counted = `Counts are of ${grouped(counted_launches)} of ${grouped(launches)} ${launches === 1 ? "launch" : "launches"}`;
  const all = [`Grid (${grid}), block (${block}). ${counted_launches ? counted + scaled : "No launch was counted"}.`];
  if (occupancy) {
    const { fraction, limiter, blocks_per_sm, registers, shared_bytes } = occupancy;
    const uses = `${registers ?? "an unknown number of"} registers and ${grouped(shared_bytes)} bytes of shared memory`;
    all.push(`Occupancy ${percent(fraction)}, limited by ${limiter.replace("_", " ")} to ${blocks_per_sm} blocks an SM; ${uses}.`);
  }
  if (roofline) {
    const { flops, flops_per_s, precision, bytes_per_s, peak_bytes_per_s } = roofline;
    const arithmetic = flops ? `${inUnits(flops_per_s, FLOPS)}/s in ${precision}; ` : "";
    all.push(`${arithmetic}${inUnits(bytes_per_s, BYTES)}/s of sectors, ${percent(bytes_per_s / peak_bytes_per_s)} of the memory's rate.`);
  }
  return all;
}

/**
 * @param {Kernel | undefined} kernel
 * @param {Advice | undefined} advice the advice whose line is to be selected
 */
function selectKernel(kernel, advice = profile.advice.find((item) => item.kernel === kernel?.name)) {
  byId("kernel-section").hidden = !kernel;
  if (!kernel) return;
  selection.kernel = kernel;
  byId("kernels").querySelector(".chosen")?.classList.remove("chosen");
  byId("kernels").children[profile.kernels.indexOf(kernel) + 1]?.classList.add("chosen");
  byId("kernel-name").textContent = kernel.name;
  setChildren("facts", describeKernel(kernel).map((fact) => createElement("li", "", fact)));
  byId("code").hidden = kernel.counted_launches === 0;
  metric.value = METRIC_FOR_ADVICE.get(advice?.kind) ?? "instructions";
  selectLine(kernel, advice?.line ? advice : undefined);
}

/**
 * @param {string | null} name
 * @param {Advice} [advice]
 */
function jumpToKernel(name, advice) {
  selectKernel(profile.kernels.find((kernel) => kernel.name === name), advice);
  byId("kernel-section").scrollIntoView();
}

function showKernels() {
  const isTimed = profile.target === "gpu";
  const all = profile.kernels.reduce((sum, kernel) => sum + (kernel.time_ns ?? 0), 0);
  const titles = ["Launches", ...(isTimed ? ["Time", "Share"] : []), "Instructions", "Sectors", "Conflicts", "Occupancy"];
  const row = (/** @type {Kernel} */ kernel) => {
    const { launches, counted_launches, sample, time_ns, occupancy } = kernel;
    const sign = sample || counted_launches !== launches ? "~" : "";
    const counts = [kernel.instructions, kernel.global_sectors, kernel.shared_conflicts];
    const cells = [
      grouped(launches),
      ...(isTimed ? (time_ns === null ? ["", ""] : [duration(time_ns), percent(time_ns / all)]) : []),
      ...counts.map((count) => (counted_launches ? sign + grouped((count * kernel.threads) / kernel.counted_threads) : "")),
      occupancy ? percent(occupancy.fraction) : "",
    ];
    const element = createElement("tr", "", nameCell(kernel.name), ...cells.map((cell) => createElement("td", "", cell)));
    return makeClickable(element, () => selectKernel(kernel));
  };
  const heading = createElement("tr", "", createElement("th", "text", "Kernel"), ...titles.map((title) => createElement("th", "", title)));
  setChildren("kernels", [heading, ...profile.kernels.map(row)]);
}

function showTotals() {
  const titles = ["Kind", "Count", "Bytes", ...(profile.target === "gpu" ? ["Time"] : [])];
  const heading = createElement("tr", "", createElement("th", "text", "Name"), ...titles.map((title) => createElement("th", "", title)));
  const totals = ["copy", "range", "call"].flatMap((kind) =>
    profile.timeline.totals.filter((total) => total.kind === kind).slice(0, MAX_TOTALS),
  );
  const rows = totals.map(({ name, kind, count, bytes, time_ns }) => {
    const cells = [kind, grouped(count), bytes ? inUnits(bytes, BYTES) : "", ...(time_ns === null ? [] : [duration(time_ns)])];
    return createElement("tr", "", nameCell(name), ...cells.map((cell) => createElement("td", "", cell)));
  });
  setChildren("totals", [heading, ...rows]);
}

/** @param {Advice} advice */
function adviceItem(advice) {
  const message = advice.kernel === null ? createElement("span", "", advice.message) : createElement("button", "link", advice.message);
  if (advice.kernel !== null) message.onclick = () => jumpToKernel(advice.kernel, advice);
  const where = advice.kernel === null ? "" : `In ${advice.kernel.replace(/(?<=^.{60}).+/su, "…")}. `;
  return createElement("li", "", message, createElement("small", "", where + advice.remedy));
}

function showPage() {
  const isTimed = profile.target === "gpu";
  byId("command").textContent = profile.command.join(" ");
  // The page finds kernels by name, so variants get names of their own.
  for (const kernel of profile.kernels) if (kernel.variant) kernel.name += ` #${kernel.variant}`;
  for (const advice of profile.advice) if (advice.variant) advice.kernel = `${advice.kernel ?? ""} #${advice.variant}`;
  document.title = `${profile.command.join(" ")} · warpstep profile`;
  const gpu = `Timed on ${profile.devices[0]?.name ?? "a real GPU"}, over ${duration(profile.timeline.duration_ns)}.`;
  byId("gpu").textContent = isTimed ? `${gpu} Counts come from the virtual GPU.` : "Counted on the virtual GPU, which gives no times.";
  const caveat = isTimed ? "" : "It shows the order of events; lengths are the emulator's. ";
  byId("timeline-note").textContent = `${caveat}Drag to pan. Click, then scroll, to zoom. Double-click a span to fit it.`;
  setChildren("problems", profile.problems.map((problem) => createElement("li", "", `Incomplete: ${problem}.`)));
  setChildren("notes", profile.notes.map((note) => createElement("li", "", note)));
  setChildren("advice", profile.advice.map(adviceItem));
  metric.append(...METRICS.map(([key, title]) => new Option(title, key)));
  metric.onchange = () => selection.kernel && selectLine(selection.kernel, selection.place);
  showKernels();
  showTotals();
  selectKernel(profile.kernels.find((kernel) => kernel.counted_launches > 0) ?? profile.kernels[0]);
  const choose = (/** @type {string} */ name) => selectKernel(profile.kernels.find((kernel) => [name, `${name} #1`].includes(kernel.name)));
  new TimelineView(profile.timeline, isTimed, choose);
  byId("roofline-section").hidden = !drawRoofline(profile.kernels, (kernel) => jumpToKernel(kernel.name));
}

showPage();
