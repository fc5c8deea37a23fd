// Draws the roofline chart, on logarithmic axes.
/* global byId, inUnits, BYTES, FLOPS */
/* exported drawRoofline */

const PLOT = { left: 90, right: 740, top: 16, bottom: 336 };

/**
 * @param {string} tag
 * @param {Record<string, string | number>} attributes
 * @param {...(string | Node)} children
 */
function svgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  element.append(...children);
  return element;
}

/**
 * Makes an axis that covers the values with whole decades, and runs between two pixel positions.
 * @param {number[]} values
 * @param {number} from
 * @param {number} to
 */
function axis(values, from, to) {
  const low = Math.floor(Math.log10(Math.min(...values) / 1.5));
  const high = Math.ceil(Math.log10(Math.max(...values) * 1.5));
  return {
    least: 10 ** low,
    most: 10 ** high,
    ticks: Array.from({ length: high - low + 1 }, (_, step) => 10 ** (low + step)),
    at: (/** @type {number} */ value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low),
  };
}

/**
 * Returns false if no kernel has the counts and the time to be drawn.
 * @param {Kernel[]} kernels
 * @param {(kernel: Kernel) => void} choose
 */
function drawRoofline(kernels, choose) {
  const points = kernels.flatMap((kernel) => {
    const point = kernel.roofline;
    return point && point.flops_per_s > 0 && point.flops > 0 && point.bytes > 0 ? [{ kernel, intensity: point.flops / point.bytes, ...point }] : [];
  });
  const bandwidth = points[0]?.peak_bytes_per_s;
  if (!bandwidth) return false;
  const roofs = new Map(points.flatMap((point) => (point.peak_flops_per_s ? [[point.precision, point.peak_flops_per_s]] : [])));
  const peaks = [...roofs.values()];
  const x = axis([...points.map((point) => point.intensity), ...peaks.map((peak) => peak / bandwidth)], PLOT.left, PLOT.right);
  const y = axis([...points.map((point) => point.flops_per_s), ...peaks, x.least * bandwidth], PLOT.bottom, PLOT.top);
  const svg = byId("roofline");
  const label = (/** @type {number} */ x, /** @type {number} */ y, /** @type {string} */ anchor, /** @type {string} */ text) =>
    svgElement("text", { x, y, "text-anchor": anchor }, text);

  for (const tick of x.ticks) {
    svg.append(svgElement("path", { class: "grid", d: `M${x.at(tick)} ${PLOT.top}V${PLOT.bottom}` }));
    svg.append(label(x.at(tick), PLOT.bottom + 18, "middle", String(Number(tick.toPrecision(1)))));
  }
  for (const tick of y.ticks) {
    svg.append(svgElement("path", { class: "grid", d: `M${PLOT.left} ${y.at(tick)}H${PLOT.right}` }));
    svg.append(label(PLOT.left - 8, y.at(tick) + 4, "end", `${inUnits(tick, FLOPS)}/s`));
  }
  svg.append(label((PLOT.left + PLOT.right) / 2, PLOT.bottom + 38, "middle", "Operations for each byte of global sectors"));

  const top = Math.min(peaks.length ? Math.max(...peaks) : y.most, x.most * bandwidth);
  const [footX, footY] = [PLOT.left, y.at(x.least * bandwidth)];
  const [kneeX, kneeY] = [x.at(top / bandwidth), y.at(top)];
  svg.append(svgElement("path", { class: "roof", d: `M${footX} ${footY}L${kneeX} ${kneeY}` }));
  svg.append(label((footX + kneeX) / 2 - 12, (footY + kneeY) / 2 - 8, "end", `memory, ${inUnits(bandwidth, BYTES)}/s`));
  for (const [precision, peak] of roofs) {
    svg.append(svgElement("path", { class: "roof", d: `M${x.at(peak / bandwidth)} ${y.at(peak)}H${PLOT.right}` }));
    svg.append(label(PLOT.right - 4, y.at(peak) - 6, "end", `${precision}, ${inUnits(peak, FLOPS)}/s`));
  }

  /** @type {[number, number][]} */
  const labelled = [];
  for (const { kernel, intensity, flops_per_s, precision } of points) {
    const [cx, cy] = [x.at(intensity), y.at(flops_per_s)];
    const title = svgElement("title", {}, `${kernel.name}: ${inUnits(flops_per_s, FLOPS)}/s in ${precision}`);
    svg.appendChild(svgElement("circle", { cx, cy, r: 5 }, title)).addEventListener("click", () => choose(kernel));
    if (labelled.some(([otherX, otherY]) => Math.abs(otherX - cx) < 170 && Math.abs(otherY - cy) < 13)) continue;
    labelled.push([cx, cy]);
    const side = cx > PLOT.right - 170 ? -1 : 1;
    const name = label(cx + 9 * side, cy + 4, side < 0 ? "end" : "start", kernel.name.slice(0, 26));
    svg.appendChild(name).classList.add("name");
  }
  return true;
}
