"""A report's style sheet, and the script that links its plan, charts and tables."""

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #212529; background: #fff; max-width: 1200px; margin: 1.5em auto;
       padding: 0 1em }
h1, li, p, td:last-child { overflow-wrap: anywhere }
h1 { font-size: 1.4em } h2 { font-size: 1.15em; margin: 1.5em 0 0.3em; break-after: avoid } p { margin: 0.3em 0 }
.verdict { border-left: 6px solid; padding: 0.8em 1.3em; print-color-adjust: exact }
.verdict h2 { font-size: 1.3em; margin: 0 0 0.4em } .verdict ul { margin: 0.7em 0 0; padding-left: 1.2em }
.good { background: #ebfbee; border-color: #2b8a3e } .warning { background: #fff9db; border-color: #f08c00 }
.bad { background: #fff5f5; border-color: #c92a2a }
.figures { display: flex; flex-wrap: wrap; gap: 0.6em 3em } .figures b { display: block; font-size: 1.6em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: 0.2em 1.6em 0.2em 0.3em; border-bottom: 1px solid #e9ecef }
th { font-weight: 600 } thead th { position: sticky; top: 0; background: #fff }
.rows { max-height: 17em; overflow: auto; margin: 0.5em 0 } .rows td:not(:last-child) { white-space: nowrap }
.rows td:last-child { min-width: 8em }
[data-place] { cursor: pointer } [data-place]:hover { background: #f1f3f5 } [data-place].chosen { background: #ffe8cc }
button { font: inherit; min-width: 2.2em; cursor: pointer }
pre { background: #f1f3f5; padding: 0.7em; overflow-x: auto; user-select: all }
.figure { break-inside: avoid; position: relative } .close image { image-rendering: pixelated }
.figure output { position: absolute; right: 10px; bottom: 0; font-variant-numeric: tabular-nums }
footer { margin: 2em 0; color: #495057; font-size: 0.9em }
@media print { .rows { max-height: none } }
"""

SCRIPT = """
const figures = JSON.parse(document.getElementById("figures").textContent);
document.querySelectorAll(".figure").forEach((div, k) => figures[k].div = div);
const plans = figures.filter(f => f.kind === "plan"), charts = figures.filter(f => f.kind === "charts");
const rows = [...document.querySelectorAll("[data-place]")];
const AROUND_METRES = 10, AROUND_SECONDS = 5, REACH_PIXELS = 12;

// Dates go to Plotly as text, since it would move numbers into the reader's time zone.
const onAxis = (f, s) => s === null || f.clock === null ? s : new Date(1e3 * (f.clock + s)).toISOString().slice(0, -1);
function offAxis(f, x) {
  if (f.clock === null) return x;
  const [day, time] = x.split(/[ T]/);
  return Date.parse(`${day}T${time ? time + "00:00".slice(time.length) : "00:00"}Z`) / 1e3 - f.clock;
}

function showTime(from, until) {
  for (const f of charts)
    Plotly.relayout(f.div, {"xaxis.range": [onAxis(f, from - AROUND_SECONDS), onAxis(f, until + AROUND_SECONDS)]});
}

function choose(label, movePlans) {
  const place = figures.flatMap(f => f.places).filter(p => p.label === label).reduce((a, b) => ({...a, ...b}), {});
  for (const row of rows) {
    if (!row.classList.toggle("chosen", row.dataset.place === label) || movePlans) continue;
    row.closest(".rows").scrollTop = row.offsetTop - row.closest("table").tHead.offsetHeight;
  }
  if (place.seconds) showTime(...place.seconds);
  if (!place.at || !movePlans) return;
  const [x, y] = place.at.map(middle => [middle - AROUND_METRES, middle + AROUND_METRES]);
  for (const f of plans) Plotly.relayout(f.div, {"xaxis.range": x, "yaxis.range": y});
}

// The stretch of the path that the charts are zoomed to.
function highlight(chart) {
  const axis = chart.div.layout.xaxis, [from, until] = axis.range.map(x => offAxis(chart, x));
  for (const f of plans.filter(f => f.track)) {
    const {seconds, x, y} = f.track, whole = from <= seconds[0] && until >= seconds[seconds.length - 1];
    const during = (_, k) => !whole && seconds[k] >= from && seconds[k] <= until;
    Plotly.restyle(f.div, {x: [x.filter(during)], y: [y.filter(during)]}, [f.track.trace]);
  }
}

// Plotly reports only points of its traces, and a map is a picture.
function pointer(f, event) {
  if (!event.target.classList.contains("nsewdrag")) return null;
  const box = event.target.getBoundingClientRect(), {xaxis, yaxis} = f.div.layout;
  const pixel = (xaxis.range[1] - xaxis.range[0]) / box.width;
  const at = [xaxis.range[0] + pixel * (event.clientX - box.x), yaxis.range[1] - pixel * (event.clientY - box.y)];
  return {at, reach: REACH_PIXELS * pixel};
}

function nearest(points, {at, reach}) {
  let found = -1;
  points.forEach(([x, y], k) => {
    const distance = Math.hypot(x - at[0], y - at[1]);
    if (distance <= reach) [found, reach] = [k, distance];
  });
  return found;
}

function linkPlan(f) {
  const readout = f.div.appendChild(document.createElement("output"));
  f.div.addEventListener("mousemove", event => {
    readout.textContent = pointer(f, event)?.at.map(metres => metres.toFixed(2)).join(", ") ?? "";
  });
  f.div.addEventListener("click", event => {
    const here = pointer(f, event);
    if (!here) return;
    const place = f.places[nearest(f.places.map(p => p.at), here)];
    const seconds = f.track?.seconds[nearest(f.track.x.map((x, k) => [x ?? NaN, f.track.y[k]]), here)];
    if (place) choose(place.label, false);
    else if (seconds !== undefined) showTime(seconds, seconds);
  });
  // A picture has no entry in the legend, so an empty trace stands for it.
  f.div.on("plotly_restyle", ([change]) => {
    if (!("visible" in change)) return;
    const pictures = f.div.data.filter(t => Number.isInteger(t.meta));
    Plotly.relayout(f.div, Object.fromEntries(pictures.map(t => [`images[${t.meta}].visible`, t.visible === true])));
  });
  f.div.on("plotly_afterplot", () => {
    const [left, right] = f.div.layout.xaxis.range;
    f.div.classList.toggle("close", f.cell * f.div.clientWidth > 2 * (right - left));
  });
}

async function draw() {
  for (const f of figures) {
    await new Promise(resolve => setTimeout(resolve));
    if (f.kind === "charts") {
      for (const trace of f.data) trace.x = trace.x.map(s => onAxis(f, s));
      f.layout.xaxis.range = f.layout.xaxis.range.map(s => onAxis(f, s));
    }
    const modeBarButtons = [["toImage"], ["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "resetScale2d"]];
    const config = {modeBarButtons, displayModeBar: true, displaylogo: false, responsive: true, doubleClick: "reset"};
    await Plotly.newPlot(f.div, f.data, f.layout, config);
  }
  plans.forEach(linkPlan);
  for (const f of charts) f.div.on("plotly_relayout", () => highlight(f));
  for (const row of rows) row.onclick = () => choose(row.dataset.place, true);
  document.body.dataset.drawn = figures.length;
}
draw();
"""
