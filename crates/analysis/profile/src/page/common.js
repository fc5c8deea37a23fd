// Helpers for all of the page's scripts. Text from the profiled program only ever becomes text nodes, never markup.
/* exported byId, createElement, grouped, percent, inUnits, duration, BYTES, FLOPS */

const BYTES = ["B", "kB", "MB", "GB", "TB"];
const FLOPS = ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"];

/** @param {string} id */
function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {...(string | Node)} children
 */
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

const grouped = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 }).format;

/** @param {number} fraction */
function percent(fraction) {
  return `${Math.round(100 * fraction)} %`;
}

/**
 * @param {number} value
 * @param {string[]} units of which each is a thousand of the one before
 */
function inUnits(value, units, figures = 3) {
  const step = Math.max(0, Math.min(units.length - 1, Math.floor(Math.log10(value) / 3)));
  return `${Number((value / 1000 ** step).toPrecision(figures))} ${units[step]}`;
}

/** @param {number} nanoseconds */
function duration(nanoseconds, figures = 3) {
  return inUnits(nanoseconds, ["ns", "µs", "ms", "s"], figures);
}
