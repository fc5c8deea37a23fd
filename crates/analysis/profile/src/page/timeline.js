// Draws the timeline on a canvas, with panning and zooming. A frame takes at most one binary search for each pixel of
// a row, however many spans there are. A span is an array of its label's index, its start, its duration and its link.
/* global byId, duration */
/* exported TimelineView */

/** @type {Kind[]} */
const KINDS = ["kernel", "copy", "range", "call", "capture"];
const ROW_HEIGHT = 22;
const AXIS_HEIGHT = 24;
const SHORTEST_VIEW_NS = 200;

/**
 * The index of the first span that ends at this time or later.
 * @param {Span[]} spans
 * @param {number} time
 */
function firstEndingAfter(spans, time, low = 0) {
  let high = spans.length;
  while (low < high) {
    const middle = (low + high) >>> 1;
    const span = /** @type {Span} */ (spans[middle]);
    if (span[1] + span[2] < time) low = middle + 1;
    else high = middle;
  }
  return low;
}

class TimelineView {
  canvas = /** @type {HTMLCanvasElement} */ (byId("timeline"));
  start = 0;
  length = 1;
  /** The width of the tracks' names. */
  margin = 0;
  isRedrawPending = false;
  /** @type {Span | undefined} */
  hovered;

  /**
   * @param {Timeline} timeline
   * @param {boolean} isTimed
   * @param {(name: string) => void} selectKernel
   */
  constructor(timeline, isTimed, selectKernel) {
    this.timeline = timeline;
    this.isTimed = isTimed;
    this.canvas.style.height = `${AXIS_HEIGHT + ROW_HEIGHT * timeline.tracks.length + 4}px`;
    this.listen(selectKernel);
    this.fitWork();
  }

  get scale() {
    return (this.canvas.clientWidth - this.margin) / this.length;
  }

  /** @param {Span} span */
  label(span) {
    return /** @type {Label} */ (this.timeline.labels[span[0]]);
  }

  /**
   * @param {number} start
   * @param {number} length
   */
  show(start, length) {
    const all = Math.max(this.timeline.duration_ns, SHORTEST_VIEW_NS);
    this.length = Math.min(Math.max(length, SHORTEST_VIEW_NS), all);
    this.start = Math.min(Math.max(start, 0), all - this.length);
    this.redraw();
  }

  /** Zooms to the GPU's work, since starting CUDA often takes longer than all that follows. */
  fitWork() {
    let [start, end] = [this.timeline.duration_ns, 0];
    for (const span of this.timeline.tracks.flatMap((track) => track.spans)) {
      if (!["kernel", "copy"].includes(this.label(span).kind)) continue;
      [start, end] = [Math.min(start, span[1]), Math.max(end, span[1] + span[2])];
    }
    if (end < start) this.show(0, Infinity);
    else this.show(start - (end - start) * 0.03, (end - start) * 1.06);
  }

  /**
   * @param {number} factor
   * @param {number} time the time that stays at its place on the screen
   */
  zoom(factor, time = this.start + this.length / 2) {
    const length = Math.max(this.length * factor, SHORTEST_VIEW_NS);
    this.show(time - ((time - this.start) * length) / this.length, length);
  }

  /** @param {MouseEvent} event */
  timeAt(event) {
    return this.start + Math.max(0, event.offsetX - this.margin) / this.scale;
  }

  /** @param {MouseEvent} event */
  spanAt(event) {
    const spans = this.timeline.tracks[Math.floor((event.offsetY - AXIS_HEIGHT) / ROW_HEIGHT)]?.spans ?? [];
    const time = this.timeAt(event);
    const slack = 3 / this.scale;
    const index = firstEndingAfter(spans, time);
    const distance = (/** @type {Span} */ span) => Math.max(span[1] - time, time - span[1] - span[2]);
    const near = spans.slice(Math.max(0, index - 1), index + 1).filter((span) => distance(span) <= slack);
    return event.offsetX < this.margin ? undefined : near.sort((a, b) => distance(a) - distance(b))[0];
  }

  /** @param {Span | undefined} span */
  hover(span) {
    this.hovered = span;
    const { name = "", detail = "" } = span ? this.label(span) : {};
    const time = span && this.isTimed ? `${duration(span[2])}, from ${duration(span[1], 7)}` : "";
    byId("span").textContent = [name, detail, time].filter(Boolean).join(" · ");
    this.redraw();
  }

  /** @param {(name: string) => void} selectKernel */
  listen(selectKernel) {
    const { canvas } = this;
    let dragged = 0;
    const pan = (/** @type {number} */ pixels) => this.show(this.start + pixels / this.scale, this.length);
    const wheel = (/** @type {WheelEvent} */ event) => {
      // Unless it has been clicked, the timeline lets the page scroll.
      if (!event.ctrlKey && document.activeElement !== canvas) return;
      event.preventDefault();
      if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX);
      else this.zoom(Math.exp(event.deltaY / 300), this.timeAt(event));
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
    canvas.onpointerdown = (event) => {
      dragged = 0;
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!canvas.hasPointerCapture(event.pointerId)) return this.hover(this.spanAt(event));
      dragged += Math.abs(event.movementX);
      pan(-event.movementX);
    };
    canvas.onclick = (event) => {
      const span = dragged < 4 ? this.spanAt(event) : undefined;
      if (span && this.label(span).kind === "kernel") selectKernel(this.label(span).name);
    };
    canvas.ondblclick = (event) => {
      const span = this.spanAt(event);
      if (span) this.show(span[1] - span[2] * 0.1, span[2] * 1.2);
    };
    /** @type {[string[], () => void][]} */
    const keys = [
      [["ArrowLeft", "a"], () => pan(-80)],
      [["ArrowRight", "d"], () => pan(80)],
      [["+", "=", "w"], () => this.zoom(0.7)],
      [["-", "s"], () => this.zoom(1 / 0.7)],
    ];
    canvas.onkeydown = (event) => keys.find(([names]) => names.includes(event.key))?.[1]();
    byId("zoom-in").onclick = () => this.zoom(0.4);
    byId("zoom-out").onclick = () => this.zoom(2.5);
    byId("fit").onclick = () => this.show(0, Infinity);
    byId("fit-work").onclick = () => this.fitWork();
    new ResizeObserver(() => this.redraw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.redraw();
  }

  redraw() {
    if (this.isRedrawPending) return;
    this.isRedrawPending = true;
    requestAnimationFrame(() => {
      this.isRedrawPending = false;
      this.draw();
    });
  }

  draw() {
    const { canvas, timeline } = this;
    const { clientWidth: width, clientHeight: height } = canvas;
    const style = getComputedStyle(canvas);
    const colour = (/** @type {string} */ name) => style.getPropertyValue(`--${name}`);
    [canvas.width, canvas.height] = [width * devicePixelRatio, height * devicePixelRatio];
    const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
    const widest = timeline.tracks.reduce((most, track) => Math.max(most, context.measureText(track.name).width), 0);
    this.margin = Math.min(widest + 20, width / 3);
    const palette = new Map(KINDS.map((kind) => [kind, colour(kind)]));

    const rough = 110 / this.scale;
    const power = 10 ** Math.floor(Math.log10(rough));
    const tick = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
    for (let step = Math.ceil(this.start / tick); this.isTimed && step * tick < this.start + this.length; step++) {
      const x = this.margin + (step * tick - this.start) * this.scale;
      context.fillStyle = colour("rule");
      context.fillRect(x, 0, 1, height);
      context.fillStyle = colour("faint");
      context.fillText(duration(step * tick, 12), x + 4, AXIS_HEIGHT / 2);
    }
    timeline.tracks.forEach((track, row) => {
      const top = AXIS_HEIGHT + row * ROW_HEIGHT;
      if (track.name !== timeline.tracks[row - 1]?.name) {
        context.fillStyle = colour("rule");
        context.fillRect(0, top, width, 1);
        context.fillStyle = colour("ink");
        context.fillText(track.name, 8, top + ROW_HEIGHT / 2 + 1, this.margin - 16);
      }
      context.strokeStyle = colour("accent");
      this.drawSpans(context, track.spans, top, palette);
    });
    canvas.dataset.view = `${Math.round(this.start)}+${Math.round(this.length)}`;
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {Span[]} spans
   * @param {number} top
   * @param {Map<Kind, string>} palette
   */
  drawSpans(context, spans, top, palette) {
    const { start, length, margin, scale, hovered } = this;
    const toPixel = (/** @type {number} */ time) => margin + Math.min(Math.max(time - start, 0), length) * scale;
    let index = firstEndingAfter(spans, start);
    let painted = 0;
    for (let span = spans[index]; span && span[1] <= start + length; span = spans[index]) {
      const { kind, name } = this.label(span);
      const left = Math.max(painted, Math.floor(toPixel(span[1])));
      const width = Math.max(1, Math.floor(toPixel(span[1] + span[2])) - left);
      context.fillStyle = palette.get(kind) ?? "grey";
      context.fillRect(left, top + 3, width > 3 ? width - 1 : width, ROW_HEIGHT - 5);
      if (span === hovered || (span[3] !== 0 && span[3] === hovered?.[3])) {
        context.lineWidth = 2;
        context.strokeRect(left, top + 3, width, ROW_HEIGHT - 5);
      }
      if (width > 30) {
        const room = Math.floor((width - 8) / 6.2);
        context.fillStyle = "#1c2128";
        context.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, left + 4, top + ROW_HEIGHT / 2 + 1, width - 8);
      }
      painted = left + width;
      index = firstEndingAfter(spans, start + (painted - margin) / scale, index + 1);
    }
  }
}
