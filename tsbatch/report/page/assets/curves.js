// Draws each chart with plotly.js. A chart is as figures/chart.py describes it.

const INK = "#1a1a1a";
const DASHES = { "-": "solid", "--": "dash", ":": "dot" };
const SYMBOLS = {
  o: "circle", s: "square", "^": "triangle-up", v: "triangle-down", "<": "triangle-left", ">": "triangle-right",
  D: "diamond", p: "pentagon", h: "hexagon", "*": "star", x: "x-thin", "+": "cross-thin",
};
const ROOT_TICKS = [0, 0.01, 0.05, 0.1, 0.25, 0.5, 0.75, 1];
const MOST_BANDS = 3; // With more, a band shows only while its curve is pointed at.
const NEAR = 0.02; // Points that are closer than this share of the axis cover each other.

const escaped = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const clipped = (text, most) => (text.length > most ? `${text.slice(0, most / 2 - 1)}…${text.slice(-most / 2)}` : text);
const wrapped = (text, pixels) => (text.match(new RegExp(`\\S.{0,${Math.floor(pixels / 7.5)}}(?= |$)|\\S+`, "g")) ?? []).map(escaped);
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

let plotly;
function loadPlotly() {
  plotly ??= unpack(document.getElementById("plotly").textContent)
    .text()
    .then((text) => document.head.append(make("script", { text })));
  return plotly;
}

function placed(axis, values) {
  const place = (value) => (axis.scale === "root" ? Math.sqrt(value) : axis.percent ? 100 * value : value);
  return values.map((value) => (value === null ? null : place(value)));
}

function spelt(axis, value) {
  if (value === null) return "–";
  if (axis.names.length) return axis.names[Math.round(value)];
  if (axis.percent) return (100 * value).toFixed(1);
  return value.toLocaleString("en-US", Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 });
}

// Lists at most about `most` round values that span `values`: powers of 2, of 10, or 1, 2 and 5 times those.
function logTicks(scale, values, most) {
  const base = scale === "log2" ? 2 : 10;
  const powers = values.filter((value) => value > 0).map((value) => Math.log2(value) / Math.log2(base));
  const [low, high] = [Math.floor(Math.min(...powers)), Math.ceil(Math.max(...powers))];
  const step = Math.ceil((high - low + 1) / most);
  const digits = base === 10 && high - low <= 3 ? [1, 2, 5] : [1];
  return Array.from({ length: high - low + 1 }, (_, n) => digits.map((digit) => digit * base ** (low + n * step))).flat();
}

class Curves {
  constructor(root, chart) {
    Object.assign(this, { root, chart, height: chart.y.scale.startsWith("log") ? Math.log : Number });
    root.addEventListener("mouseover", ({ target }) => {
      const name = target.closest(".legend .traces")?.querySelector("text").dataset.unformatted;
      if (name) this.pickOut(chart.series.findIndex((series) => this.nameOf(series) === name));
    });
    root.addEventListener("mouseleave", () => this.pickOut(-1));
  }

  nameOf(series) {
    return escaped(clipped(series.label, 44));
  }

  // A series that is hidden in one chart is hidden in all that have its label, unless they hide alone.
  keyOf(series) {
    return this.chart.hides_alone ? `${this.chart.title}: ${series.label}` : series.label;
  }

  // Draws the chart anew if its room, the theme or the hidden series have changed. It is never left empty.
  fit() {
    const { root, chart } = this;
    const hidden = address.choices.getAll("hide");
    const shown = chart.series.filter((series) => !hidden.includes(this.keyOf(series)));
    const width = root.checkVisibility() && root.clientWidth;
    const state = JSON.stringify([width, themed("--ink"), shown.map(({ label }) => label)]);
    if (!width || state === this.state) return;
    const isNew = !this.state;
    Object.assign(this, { state, shown: shown.length ? shown : chart.series });
    this.hasManyBands = this.shown.filter((series) => series.low).length > MOST_BANDS;
    const heights = [chart.y.includes, this.shown.map(({ y, low, high }) => [y, low, high])].flat(3).filter(Boolean).map(this.height);
    this.span = Math.max(...heights) - Math.min(...heights);
    const traces = chart.series.flatMap((series, number) => this.traces(series, number));
    Plotly.react(root, traces, this.layout(width), { displayModeBar: false, showTips: false });
    if (isNew) {
      root.on("plotly_hover", ({ points }) => this.pickOut(points[0].data.meta));
      root.on("plotly_unhover", () => this.pickOut(-1));
      root.on("plotly_restyle", () => this.recordHidden());
      root.on("plotly_afterplot", () => this.pickOut(-1));
      root.on("plotly_relayout", (change) => ((this.isZoomed = Object.keys(change).some((key) => key.endsWith("]"))), this.label()));
    }
    this.pickOut(-1);
    this.label();
  }

  // Says beside the links when the run's own files are not what is shown.
  label() {
    const isWhole = !this.isZoomed && this.shown.length === this.chart.series.length;
    const bands = this.hasManyBands ? "The PDF also has every interval." : "";
    this.root.closest("figure").querySelector(".differs").textContent = isWhole ? bands : "PDF and CSV do not follow your choices.";
  }

  recordHidden() {
    const own = this.chart.series.map((series) => this.keyOf(series));
    const hidden = this.root.data.filter((trace) => trace.visible === "legendonly").map((trace) => own[trace.meta]);
    const others = address.choices.getAll("hide").filter((key) => !own.includes(key));
    address.record(this.root, { hide: [...new Set([...others, ...hidden])] });
    setTimeout(fit);
  }

  pickOut(picked) {
    this.chart.series.forEach((series, number) => {
      const isPicked = number === picked;
      for (const line of all(`.traceline${number}`, this.root)) {
        line.classList.toggle("picked", isPicked);
        line.classList.toggle("quiet", this.hasManyBands && !isPicked && series.style.line !== "");
        line.classList.toggle("faded", picked >= 0 && !isPicked);
      }
      for (const band of all(`.traceband${number}`, this.root)) {
        band.classList.toggle("unseen", !isPicked && (this.hasManyBands || picked >= 0));
      }
    });
  }

  colourOf({ colour, level }) {
    if (colour === INK) return themed("--ink");
    if (level === null || themed("color-scheme") !== "dark") return colour;
    // The dark end of a colour scale would vanish on a dark page.
    const lighter = (part) => Math.round(0.7 * parseInt(part, 16) + 76).toString(16);
    return colour.replace(/\w\w/g, lighter);
  }

  traces(series, number) {
    const { x: across, y: up } = this.chart;
    const { style } = series;
    const color = this.colourOf(style);
    const [x, y] = [placed(across, series.x), placed(up, series.y)];
    const shared = { meta: number, legendgroup: `${number}`, visible: this.shown.includes(series) || "legendonly" };
    const main = {
      ...shared, x, y,
      uid: `line${number}`,
      name: this.nameOf(series),
      hoverinfo: "text",
      hovertext: x.map((_, point) => this.valuesAt(series, point)),
      hoverlabel: { bordercolor: color },
    };
    if (series.kind === "bars") {
      const marker = { color: style.hollow ? "rgba(0,0,0,0)" : color, line: { color, width: style.hollow ? 1.5 : 0 } };
      return [{ ...main, type: "bar", width: series.bar_width, marker }];
    }
    const symbol = SYMBOLS[style.marker] ?? "circle";
    Object.assign(main, {
      mode: [style.line && "lines", style.marker && "markers"].filter(Boolean).join("+"),
      line: { color, width: 1.5 * style.width, dash: DASHES[style.line] },
      marker: { color, size: 1.7 * style.size, symbol: style.hollow ? `${symbol}-open` : symbol, line: { color, width: 1 } },
      cliponaxis: false,
    });
    if (!series.low) return [main];
    const [along, middle] = series.kind === "ranges" ? [across, x] : [up, y];
    const [low, high] = [placed(along, series.low), placed(along, series.high)];
    if (series.kind === "ranges" || !style.line || x.length === 1) {
      const reach = (ends) => ends.map((end, point) => (end === null ? null : Math.abs(end - middle[point])));
      const bars = { array: reach(high), arrayminus: reach(low), color, thickness: 1.2, width: 0 };
      return [{ ...main, [series.kind === "ranges" ? "error_x" : "error_y"]: bars }];
    }
    const points = [...x.keys()].filter((point) => low[point] !== null && high[point] !== null);
    const back = points.toReversed();
    const band = {
      ...shared,
      uid: `band${number}`,
      x: [...points, ...back].map((point) => x[point]),
      y: [...points.map((point) => low[point]), ...back.map((point) => high[point])],
      mode: "none", fill: "toself", fillcolor: `${color}22`, hoverinfo: "skip", showlegend: false,
    };
    return [band, main];
  }

  valuesAt(series, point) {
    const { x, y } = this.chart;
    const lines = [[x, series.x], [y, series.y]].map(([axis, values]) => [axis.label, spelt(axis, values[point])]);
    if (series.low && series.low[point] !== null) {
      const along = series.kind === "ranges" ? x : y;
      lines.push(["95% interval", `${spelt(along, series.low[point])} to ${spelt(along, series.high[point])}`]);
    }
    for (const [name, values] of Object.entries(series.more)) {
      if (values[point] !== null) lines.push([name.replaceAll("_", " "), values[point].toLocaleString("en-US")]);
    }
    if (series.questions !== null) lines.push(["questions", series.questions.toLocaleString("en-US")]);
    const texts = lines.map(([name, value]) => escaped(name ? `${name}: ${value}` : value));
    const near = series.style.line ? this.near(series, point) : [];
    return [`<b>${escaped(series.label)}</b>`, ...texts, ...(near.length ? ["<b>Also here</b>", ...near] : [])].join("<br>");
  }

  // Lists the other lines whose markers lie at a point, as the pointer can reach only one of them.
  near(series, point) {
    return this.shown.flatMap((other) => {
      const value = other.y[other.x.indexOf(series.x[point])] ?? null;
      const isNear = other !== series && value !== null && Math.abs(this.height(value) - this.height(series.y[point])) <= NEAR * this.span;
      return isNear ? [escaped(`${clipped(other.label, 44)}: ${spelt(this.chart.y, value)}`)] : [];
    });
  }

  axis(name, width) {
    const axis = this.chart[name];
    const shown = {
      title: { text: wrapped(axis.label, name === "y" ? 260 : this.chart.y.names.length ? width / 2 : width - 80).join("<br>"), standoff: 8 },
      uirevision: 1, automargin: true, zeroline: false, fixedrange: matchMedia("(pointer: coarse)").matches,
      showgrid: name === "y", gridcolor: themed("--faint"), showline: name === "x", linecolor: themed("--soft"),
      ticks: name === "x" ? "outside" : "", tickcolor: themed("--soft"), separatethousands: true,
    };
    if (axis.names.length) {
      const ends = [-0.5, axis.names.length - 0.5];
      const tickvals = [...axis.names.keys()].filter((n) => name === "y" || n % Math.ceil((18 * axis.names.length) / width) === 0);
      const ticktext = tickvals.map((n) => escaped(clipped(axis.names[n], name === "x" ? 16 : 2 * Math.round(width / 32))));
      return { ...shown, tickvals, ticktext, autotickangles: [0, -45, -90], range: name === "x" ? ends : ends.toReversed() };
    }
    if (axis.scale.startsWith("log")) {
      const tickvals = logTicks(axis.scale, this.chart.series.flatMap((series) => series[name]), width / 70);
      return { ...shown, type: "log", tickvals, ticktext: tickvals.map((value) => spelt(axis, value)) };
    }
    shown.autorangeoptions = axis.includes.length ? { include: placed(axis, axis.includes) } : {};
    if (axis.scale === "root") return { ...shown, tickvals: placed(axis, ROOT_TICKS), ticktext: ROOT_TICKS.map((share) => `${100 * share}`) };
    return axis.scale === "count" ? { ...shown, tickformat: ",~g" } : shown;
  }

  layout(width) {
    const { guide, has_key: hasKey, series, y } = this.chart;
    const longest = Math.max(...series.map((one) => clipped(one.label, 44).length));
    const entryWidth = 50 + 6.5 * longest;
    const isBeside = width - entryWidth > 380;
    const legendRows = !hasKey || isBeside ? 0 : Math.ceil(series.length / Math.max(1, Math.floor((width - 70) / entryWidth)));
    const plotHeight = y.names.length ? 70 + 24 * y.names.length : Math.max(320, isBeside && hasKey ? Math.min(20 * series.length + 70, 460) : 0);
    const guides = {
      "x=0": { x0: 0, x1: 0, y0: 0, y1: 1, yref: "paper" },
      "y=0": { x0: 0, x1: 1, y0: 0, y1: 0, xref: "paper" },
      "y=x": { x0: 0, y0: 0, x1: placed(y, [1])[0], y1: placed(y, [1])[0] },
    };
    return {
      width,
      height: plotHeight + 20 * legendRows,
      margin: { l: 10, r: 12, t: 10 + 20 * legendRows, b: 10 },
      font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: themed("--ink") },
      paper_bgcolor: themed("--card"),
      plot_bgcolor: themed("--card"),
      xaxis: this.axis("x", width),
      yaxis: this.axis("y", width),
      barmode: "overlay",
      hovermode: "closest",
      hoverdistance: 80,
      hoverlabel: { bgcolor: themed("--card"), font: { color: themed("--ink") }, align: "left" },
      showlegend: hasKey,
      legend: { traceorder: "normal", tracegroupgap: 0, ...(isBeside ? {} : { orientation: "h", x: 0, y: 1.02, yanchor: "bottom", maxheight: 600 }) },
      shapes: guide ? [{ type: "line", layer: "below", line: { color: themed("--soft"), width: 1, dash: "dash" }, ...guides[guide] }] : [],
    };
  }

  // Saves the chart as the reader sees it now, with the small print that the run's own files have.
  async savePicture(download) {
    const { data, layout } = this.root;
    const seen = data
      .filter((trace) => trace.visible === true && !(this.hasManyBands && trace.fill))
      .map((trace) => (this.hasManyBands && trace.mode?.includes("lines") ? { ...trace, error_y: {} } : trace));
    const lines = wrapped(this.chart.small_print, layout.width);
    const [whole, plot] = [this.root, this.root.querySelector(".nsewdrag")].map((part) => part.getBoundingClientRect());
    const below = whole.bottom - plot.bottom;
    const place = { xref: "paper", x: 0, xanchor: "left", yref: "paper", y: 0, yanchor: "top", xshift: 10 + whole.left - plot.left };
    const annotations = [{ ...place, yshift: -below, text: lines.join("<br>"), align: "left", showarrow: false, font: { size: 11 } }];
    const [width, height] = [layout.width, layout.height + 15 * lines.length + 8];
    const taller = { ...structuredClone(layout), annotations, margin: { ...layout.margin, b: below + height - layout.height } };
    const href = await Plotly.toImage({ data: seen, layout: taller }, { format: download.split(".").at(-1), scale: 3, width, height });
    make("a", { href, download }).click();
  }
}

async function openCurves(root) {
  const [chart] = await Promise.all([unpack(root.dataset.chart).json(), loadPlotly()]);
  const curves = new Curves(root, chart);
  for (const button of all("button[data-name]", root.closest("figure"))) button.onclick = () => curves.savePicture(button.dataset.name);
  return curves;
}
