// Draws each figure that charts.py wrote, with uPlot.
(() => {
  // Okabe and Ito's palette, which stays distinct under colour blindness.
  const COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"];
  const INK = "#3a4452";
  const FONT_PX = 12;
  const font = (ratio = 1) => `${FONT_PX * ratio}px system-ui, sans-serif`;
  const digits = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
  const shown = (value) => (value == null ? "–" : digits.format(value));
  const ARCSINH = 4; // uPlot's scale that is logarithmic, yet has room for zero.
  const WIDEN_BREAKS = 2; // Otherwise a break ends at the nearest x of any other line.

  function scale(logFrom, room = 1) {
    if (!logFrom) return { time: false, range: (_, min, max) => [0, max * room || 1] };
    return { time: false, distr: ARCSINH, asinh: logFrom, range: (_, min, max) => [0, max * room ** 5] };
  }

  function axis(logFrom, more) {
    const line = { stroke: "#e3e6eb", width: 1 };
    const values = (_, splits) => splits.map(shown);
    const options = { stroke: INK, font: font(), labelFont: font(), grid: line, ticks: line, values, ...more };
    if (!logFrom) return options;
    const splits = (plot, index, min, max) => {
      const powers = [0];
      for (let power = logFrom; power <= max; power *= 10) powers.push(power);
      return powers;
    };
    return { ...options, splits, filter: (_, all) => all };
  }

  function write(context, text, x, y, align = "left") {
    Object.assign(context, { fillStyle: INK, font: font(uPlot.pxRatio), textAlign: align, textBaseline: "middle" });
    context.fillText(text, x, y);
  }

  function shade(plot, marks) {
    const { ctx, bbox } = plot;
    ctx.save();
    marks.forEach(({ label, start, end }, index) => {
      const [left, right] = [start, end].map((x) => plot.valToPos(Math.min(x, plot.scales.x.max), "x", true));
      ctx.fillStyle = "#d55e0022";
      ctx.fillRect(left, bbox.top, right - left, bbox.height);
      ctx.fillStyle = "#d55e00";
      ctx.fillRect(left, bbox.top, uPlot.pxRatio, bbox.height);
      write(ctx, label, left, bbox.top - (8 + 13 * (index % 2)) * uPlot.pxRatio, "center");
    });
    ctx.restore();
  }

  // A value between two breaks has no line, so it needs a dot.
  function dots(plot, series) {
    const own = [...plot.data[series].entries()].filter(([, value]) => value !== undefined);
    const isAlone = (at) => own[at - 1]?.[1] == null && own[at + 1]?.[1] == null;
    return own.filter(([, value], at) => value !== null && (own.length < 25 || isAlone(at))).map(([index]) => index);
  }

  function lineChart({ lines, xLabel, marks, xLogFrom, yLogFrom }) {
    const series = lines.map(({ label }, index) => {
      const stroke = COLOURS[index % COLOURS.length];
      const points = { show: true, size: 5, fill: stroke, filter: dots };
      return { label, stroke, width: 2, points, value: (_, value) => shown(value) };
    });
    const options = {
      height: 240,
      padding: [marks.length ? 32 : 12, 16, 0, 0],
      scales: { x: scale(xLogFrom, 1.01), y: scale(yLogFrom, 1.08) },
      axes: [axis(xLogFrom, { label: xLabel, size: 30, labelSize: 18 }), axis(yLogFrom, { size: 64 })],
      series: [{ label: xLabel, value: (_, value) => shown(value) }, ...series],
      cursor: { drag: { x: false } },
      hooks: { drawAxes: [(plot) => shade(plot, marks)] },
    };
    const tables = lines.map(({ points }) => [0, 1].map((part) => points.map((point) => point[part])));
    return [options, uPlot.join(tables, tables.map(() => [WIDEN_BREAKS, WIDEN_BREAKS]))];
  }

  function barChart({ bars, yLogFrom }, width) {
    const rows = [...bars.keys()];
    const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: font() });
    const labelWidth = Math.min(0.7 * width, Math.max(...bars.map(({ label }) => ruler.measureText(label).width)));
    const writeValues = (plot) => {
      plot.ctx.save();
      bars.forEach(({ value, text }, row) =>
        write(plot.ctx, text, plot.valToPos(value, "y", true) + 5 * uPlot.pxRatio, plot.valToPos(row, "x", true)),
      );
      plot.ctx.restore();
    };
    const names = { side: 3, size: labelWidth + 18, space: 1, splits: () => rows, grid: { show: false } };
    const paths = uPlot.paths.bars({ size: [0.7] });
    const options = {
      height: 40 + 22 * bars.length,
      padding: [6, 56, 0, 0],
      scales: {
        x: { time: false, ori: 1, dir: -1, range: [-0.5, bars.length - 0.5] },
        y: { ...scale(yLogFrom), ori: 0 },
      },
      axes: [
        axis(null, { ...names, values: () => bars.map(({ label }) => label) }),
        axis(yLogFrom, { side: 2, size: 30, space: 60 }),
      ],
      series: [{}, { fill: COLOURS[0], width: 0, paths, points: { show: false } }],
      legend: { show: false },
      cursor: { show: false },
      hooks: { draw: [writeValues] },
    };
    return [options, [rows, bars.map(({ value }) => value)]];
  }

  for (const figure of document.querySelectorAll("[data-plot]")) {
    const given = JSON.parse(figure.dataset.plot);
    const width = () => figure.firstChild.clientWidth;
    const [options, data] = (given.bars ? barChart : lineChart)(given, width());
    figure.plot = new uPlot({ ...options, width: width() }, data, figure);
    new ResizeObserver(() => figure.plot.setSize({ width: width(), height: options.height })).observe(figure.firstChild);
  }
})();
