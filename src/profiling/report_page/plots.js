// The roofline and the latency distribution.

const PLOT_WIDTH = 1100;

// Maps a value to a position, and has `low`, `high` and `ticks`.
function logScale(values, from, to) {
  const low = values.reduce((a, b) => Math.min(a, b)) / 1.5;
  const high = values.reduce((a, b) => Math.max(a, b)) * 1.5;
  const scale = (value) => from + ((to - from) * Math.log(value / low)) / Math.log(high / low);
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); ++power) {
    for (const digit of high / low > 3000 ? [1] : high / low > 8 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7]) {
      ticks.push(Number(`${digit}e${power}`));
    }
  }
  return Object.assign(scale, {low, high, ticks: ticks.filter((tick) => low <= tick && tick <= high)});
}

const line = (kind, x1, y1, x2, y2) => svg('line', {class: kind, x1, y1, x2, y2});
const label = (x, y, anchor, text) => svg('text', {x, y, 'text-anchor': anchor}, String(text));

function bottomAxis(x, top, bottom, title) {
  const ticks = x.ticks.flatMap(
      (tick) => [line('grid', x(tick), top, x(tick), bottom), label(x(tick), bottom + 16, 'middle', tick)]);
  return [...ticks, label(PLOT_WIDTH / 2, bottom + 36, 'middle', title)];
}

const plot = (height, name, ...children) =>
    svg('svg', {viewBox: `0 0 ${PLOT_WIDTH} ${height}`, role: 'img', 'aria-label': name}, ...children);

function rooflinePlot(kernels, totalMs) {
  const [LEFT, RIGHT, TOP, BOTTOM] = [64, PLOT_WIDTH - 10, 24, 400];
  const placed =
      kernels.filter(({roof, ms}) => roof && roof.flops > 0 && roof.bytes > 0 && ms > 0).sort((a, b) => b.ms - a.ms);
  if (placed.length === 0) return html('p', {}, 'No kernel here has a count of its arithmetic.');
  const intensity = (kernel) => kernel.roof.flops / kernel.roof.bytes;
  const rate = (kernel) => kernel.roof.flops / kernel.ms / 1e6;
  const bandwidth = placed[0].roof.peak_gb_per_s;
  const peaks = [...new Set(placed.map((kernel) => kernel.roof.peak_gflop_per_s))];
  const x = logScale(
      [...placed.map(intensity), ...peaks.map((peak) => (2 * peak) / bandwidth), Math.min(...peaks) / bandwidth / 2],
      LEFT, RIGHT);
  const y = logScale([...placed.map(rate), ...peaks, x.low * bandwidth], BOTTOM, TOP);

  const grid = y.ticks.flatMap(
      (tick) => [line('grid', LEFT, y(tick), RIGHT, y(tick)), label(LEFT - 6, y(tick) + 4, 'end', tick)]);
  const roofs = peaks.flatMap(
      (peak) =>
          [svg('polyline', {
             class: 'roof',
             points: `${LEFT},${y(x.low * bandwidth)} ${x(peak / bandwidth)},${y(peak)} ${RIGHT},${y(peak)}`
           }),
           label(RIGHT, y(peak) - 5, 'end', `${figure(peak)} GFLOP/s`),
  ]);
  const circles = placed.map(
      (kernel) =>
          svg('circle', {
            class: 'kernel',
            cx: x(intensity(kernel)),
            cy: y(rate(kernel)),
            fill: colourOf([kernel]),
            r: Math.max(2.5, 16 * Math.sqrt(kernel.ms / placed[0].ms))
          },
              svg('title', {}, describeKernel(kernel, totalMs))));
  const left = kernels.length - placed.length;
  return [
    plot(
        BOTTOM + 44, 'Roofline', bottomAxis(x, TOP, BOTTOM, 'FLOPs for each byte'), grid,
        label(0, 12, 'start', 'GFLOP/s'), roofs, circles),
    html(
        'p', {}, `The slope is ${figure(bandwidth)} GB/s.`,
        left > 0 ? ` Not shown: ${left} kernel(s) with no arithmetic, or an unknown amount, which take ${
                       percent(Math.max(0, timeOf(kernels) - timeOf(placed)) / totalMs)} of the time.` :
                   ''),
  ];
}

// Each of `series` has a `name` and `timings_ms`.
function latencyPlot(series) {
  const ROW = 62;
  const timed = series.map((one) => ({...one, times: one.timings_ms.filter((ms) => ms > 0)}))
                    .filter((one) => one.times.length > 0);
  if (timed.length === 0) return html('p', {}, 'Nothing has been timed.');
  const x = logScale(timed.flatMap((one) => one.times), 10, PLOT_WIDTH - 10);
  const rows = timed.flatMap(({name, times}, row) => {
    const top = row * ROW + 22;
    const [first, median, third, p99] = [0.25, 0.5, 0.75, 0.99].map((share) => quantile(times, share));
    return [
      svg('text', {class: 'name', x: 10, y: top - 6},
          `${name}: p50 ${figure(median)} ms, p99 ${figure(p99)} ms, ${times.length} runs`),
      // The runs go down the row in order, so that a drift shows as a slant.
      ...times.map((ms, i) => svg('circle', {class: 'run', cx: x(ms), cy: top + 3 + (26 * i) / times.length, r: 2.5})),
      svg('rect', {class: 'box', x: x(first), y: top, width: x(third) - x(first), height: 32}),
      line('box', x(median), top, x(median), top + 32),
    ];
  });
  const bottom = timed.length * ROW;
  return plot(bottom + 44, 'Latency', bottomAxis(x, 0, bottom, 'milliseconds'), rows);
}
