// A sustained run from its start to its end: its speed, and the board's temperature, frequency and power.

// Returns the readings that a run has traced, each of which gets a chart of its own.
function tracedReadings(series, trace) {
  const readings = [
    {key: "value", name: series.unit === "s" ? "time" : "rate", unit: series.unit},
    {key: "celsius", name: "temperature", unit: "°C"},
    {key: "hz", name: "frequency", unit: "Hz"},
    {key: "watts", name: "power", unit: "W"},
  ];
  return readings.map(reading => ({...reading, values: trace[reading.key] ?? []})).filter(({values}) => values.some(each => each !== null));
}

function drawSustained(node, {trace, throttled_at: throttledAt}, readings) {
  const [timeUnit, secondsEach] = trace.seconds.at(-1) > 180 ? ["minutes", 60] : ["seconds", 1];
  const layout = {
    xaxis: axis(timeUnit, {rangemode: "tozero", anchor: readings.length > 1 ? `y${readings.length}` : "y"}),
    shapes: throttledAt === null ? [] : [verticalLine(throttledAt / secondsEach, themed("bad"), "dash")],
  };
  const traces = readings.map(({name, unit, values}, n) => {
    const scale = scaleOf(values.find(each => each !== null), unit);
    const number = n ? n + 1 : "";
    const domain = [1 - (n + 0.82) / readings.length, 1 - n / readings.length];
    layout[`yaxis${number}`] = axis(scale.unit, {domain, nticks: 5});
    return {
      meta: "sustained",
      yaxis: `y${number}`,
      x: trace.seconds.map(seconds => seconds / secondsEach),
      y: values.map(value => value === null ? null : value / scale.factor),
      text: values.map(value => `${name}: ${asText(quantity(value, unit))}`),
      hoverinfo: "x+text",
      mode: values.length > 30 ? "lines" : "lines+markers",
      line: plotLine(lineNumber(n), 2),
    };
  });
  return plot(node, traces, layout);
}

function sustainedCard(series, {sustained}, note) {
  const {start, end, mean, trace, throttled_at: throttledAt, throttled_by: cause} = sustained;
  const readings = tracedReadings(series, trace);
  const unthrottled = trace.celsius || trace.hz ? "No throttling was seen." : "The board reports no heat.";
  const average = mean ? `; ${quantity(mean, series.unit)} on average` : "";
  const throttling = throttledAt === null ? unthrottled : `Throttling began after ${quantity(throttledAt, "s")}${cause ? ` (${cause})` : ""}.`;
  const records = () => trace.seconds.map((seconds, n) => {
    return {seconds, ...Object.fromEntries(readings.map(({name, unit, values}) => [`${name} (${unit})`, values[n]]))};
  });
  return card("Sustained run", note,
    h("p", null, `${quantity(start, series.unit)} at the start, and ${quantity(end, series.unit)} at the end${average}. ${throttling}`),
    legend([
      ...readings.map(({name}, n) => [swatch(lineNumber(n)), name]),
      throttledAt !== null && [swatch({colour: "var(--bad)", dash: "6px,3px"}), "throttling began"],
    ]),
    chart("The run from start to end", node => drawSustained(node, sustained, readings),
      {id: "sustained", style: `height: ${80 + 120 * readings.length}px`}),
    chartTools(`${series.metric} sustained`, records));
}
