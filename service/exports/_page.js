// Texts from the model enter the page only as text nodes.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function rounded(value) {
  return Number.isFinite(value) ? String(Number(value.toPrecision(4))) : "–";
}

function dot(a, b) {
  return a.reduce((total, value, at) => total + value * b[at], 0);
}

function percent(chance) {
  if (!Number.isFinite(chance)) return "–";
  if (chance < 0.001) return "< 0.1%";
  return chance > 0.999 ? "> 99.9%" : `${(100 * chance).toFixed(1)}%`;
}

function addField(input) {
  let field = element("input", { type: "number", step: "any" });
  if (input.levels) {
    const options = input.levels.map((level, code) => new Option(level, code));
    if (input.fill !== null) options.push(new Option("(missing)", ""));
    field = element("select", {}, ...options);
  }
  field.name = input.name;
  field.value = input.typical;
  const hint = element("small", {}, input.hint);
  form.append(element("label", {}, element("span", {}, input.name), field, hint));
  return field;
}

// A field's number, a warning about it, and 1 if it is missing.
function read(input, field) {
  const value = Number(field.value);
  if (field.validity.badInput) return [NaN, `${input.name} is not a number.`];
  if (field.value === "" || (!input.levels && input.missing.includes(value))) {
    if (input.fill === null) return [NaN, `${input.name} is missing, and the model needs it.`];
    if (input.isRegressed) return [input.fill, `${input.name} is missing, and is estimated from the other values.`, 1];
    const fill = input.levels ? input.levels[input.fill] : input.fill;
    return [input.fill, `${input.name} is missing, and is taken to be ${fill}.`];
  }
  if (input.limits && (value < input.limits[0] || value > input.limits[1])) {
    return [NaN, `${input.name} is far outside the training range, ${input.hint}. Check the units.`];
  }
  if (input.span && (value < input.span[0] || value > input.span[1])) {
    const range = `${input.name} is outside the training range, ${input.hint}.`;
    return [value, `${range} The model is untested there. Check the units.`];
  }
  return [value, ""];
}

// Where the noise follows the prediction, whose own margin is `doubt`.
function unevenEnds({ knee, standard, slope, margins, location, shift, floor, reach }, output, doubt) {
  const place = (value) => (Math.asinh(value / knee) - standard[0]) / standard[1];
  const centre = (value) => (location ? location[0] + location[1] * place(value) : value);
  const scale = Math.exp(slope * Math.max(-reach, Math.min(place(output), reach)));
  return [-1, 1].map((side, at) => {
    const end = centre(output) + side * Math.hypot(margins[at] * scale, centre(output + side * doubt) - centre(output));
    return Math.max(location ? Math.exp(end) - shift : end, floor ?? -Infinity);
  });
}

// log(-log(1 - cumulative incidence)), from each cause's log relative hazard.
function logLog({ levels, shares }, sums) {
  const hazards = sums.map((sum, k) => Math.exp(Math.max(-30, Math.min(sum + levels[k], 30))));
  let [incidence, before] = [0, sums.map(() => 0)];
  for (const reached of shares) {
    const rise = reached.map((share, k) => share - before[k]);
    const ofAny = dot(rise, hazards);
    incidence -= (Math.exp(-dot(before, hazards)) * Math.expm1(-ofAny) * rise[0] * hazards[0]) / ofAny;
    before = reached;
  }
  return Math.log(-Math.log1p(-Math.min(incidence, 1 - 1e-15)));
}

// The 95% interval of each probability, or else of the one prediction.
function intervals({ outputs, sums, basis }) {
  const { loadings, noise, uneven, law, isRelative, isRate, baseline, path } = MODEL.interval;
  if (!loadings) return [];
  const errors = loadings.map((axes) => axes.map((axis) => dot(axis, basis)));
  const around = (margin, end) => [end(-margin), end(margin)].sort((a, b) => a - b);
  if (MODEL.outputs[0].labels.length) {
    const scores = [0, ...sums];
    const ends = scores.map((score, code) => {
      const top = Math.max(...scores.filter((_, other) => other !== code));
      const odds = scores.map((other, at) => (at === code ? 0 : Math.exp(other - top)));
      const total = odds.reduce((a, b) => a + b);
      const signs = odds.map((part, at) => (at === code ? 1 : -part / total)).slice(1);
      const margin = Math.hypot(...errors[0].map((_, r) => dot(signs, errors.map((e) => e[r]))));
      return around(margin, (step) => 1 / (1 + total * Math.exp(top - score - step)));
    });
    return ends.slice(1 - outputs.length);
  }
  if (path) {
    const moved = (k, step) => logLog(path, sums.map((sum, at) => sum + (at === k ? step : 0)));
    const slopes = sums.map((_, k) => (moved(k, 1e-5) - moved(k, -1e-5)) / 2e-5);
    const margin = Math.hypot(...errors[0].map((_, r) => dot(slopes, errors.map((e) => e[r]))));
    return [around(margin, (step) => -Math.expm1(-Math.exp(logLog(path, sums) + step)))];
  }
  if (uneven) return [unevenEnds(uneven, outputs[0], Math.hypot(...errors[0]))];
  if (law) {
    const size = Math.hypot(outputs[0], law.floor);
    const inLogs = (step) => law.floor * Math.sinh(Math.asinh(outputs[0] / law.floor) + step / size);
    return [around(Math.hypot(...errors[0], noise * size ** law.power), isRelative ? inLogs : (step) => outputs[0] + step)];
  }
  const margin = Math.hypot(Math.hypot(...errors[0]) / (isRelative ? sums[0] : 1), noise);
  if (baseline !== null) return [around(margin, (step) => -Math.expm1(-Math.exp(sums[0] + baseline + step)))];
  return [around(margin, (step) => (isRate || isRelative ? outputs[0] * Math.exp(step) : outputs[0] + step))];
}

function result(output, value, typicalValue, ends) {
  const spell = output.heading === "prediction" ? rounded : percent;
  const field = (name, exact, shown) => {
    const made = element("output", { name }, shown);
    made.dataset.value = exact;
    return made;
  };
  let shown = spell(output.ratio ? Math.exp(value - typicalValue) : value);
  const meaning = output.ratio ? `the ${output.ratio} against the typical row` : output.meaning;
  if (Number.isFinite(value) && output.labels.length) shown = value = output.labels[value];
  const made = element("div", {}, meaning[0].toUpperCase() + meaning.slice(1), field(output.heading, value, shown));
  if (!ends) return made;
  const [low, high] = ["low", "high"].map((side, at) => {
    const end = Number.isFinite(value) ? ends[at] : NaN;
    return field(output.heading.replace(/^[a-z]+/, side), end, spell(end));
  });
  made.append(element("span", {}, "95% interval: ", low, " to ", high));
  return made;
}

// A probability leads, and the class or the hazard ratio follows in small type.
function results(now) {
  const ends = intervals(now);
  const first = Math.min(MODEL.outputs.length - 1, 1);
  const made = MODEL.outputs.map((output, at) => result(output, now.outputs[at], typical.outputs[at], ends[at - first]));
  if (first) made[0].className = "aside";
  return [...made.slice(first), ...made.slice(0, first)];
}

function termTable(sum, total, values, typicalValues) {
  const changes = values.map((value, at) => value - typicalValues[at]);
  const all = changes.reduce((soFar, change) => soFar + Math.abs(change), 0);
  const row = (tag, ...cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const rows = sum.terms.map((term, at) => {
    const share = all ? Math.abs(changes[at]) / all : 0;
    const bar = element("div", { className: "bar" });
    bar.style.width = `${50 * share}%`;
    bar.style.marginLeft = `${changes[at] < 0 ? 50 - 50 * share : 50}%`;
    bar.style.background = changes[at] < 0 ? "#1f4e79" : "#b3400b";
    const change = (changes[at] > 0 ? "+" : "") + rounded(changes[at]);
    const shown = all && Number.isFinite(all) ? `${(100 * share).toFixed(0)}%` : "–";
    return row("td", term, rounded(values[at]), change, shown, bar);
  });
  if (sum.intercept) rows.unshift(row("td", "constant", rounded(sum.intercept), "", "", ""));
  const head = row("th", "term", "value", "change", "share", "");
  const table = element("table", {}, head, ...rows, row("th", "sum", rounded(total), "", "", ""));
  return element("section", {}, element("h2", {}, `Formula: ${sum.meaning}`), table);
}

function update() {
  const readings = MODEL.inputs.map((input, at) => read(input, fields[at]));
  readings.forEach(([, warning], at) => fields[at].setAttribute("aria-invalid", warning !== ""));
  const cells = readings.map(([value]) => value);
  const now = calculate(cells, readings.map(([, , gap]) => gap ?? 0));
  const warnings = readings.map(([, warning]) => warning).filter(Boolean);
  if (cells.some(Number.isNaN)) now.outputs.fill(NaN);
  else if (![...now.sums, ...now.outputs].every(Number.isFinite)) {
    warnings.push("The formula is not defined for these values.");
    now.outputs.fill(NaN);
  }
  const show = (id, children) => document.getElementById(id).replaceChildren(...children);
  show("results", results(now));
  show("warnings", warnings.map((warning) => element("p", {}, warning)));
  show("terms", MODEL.sums.map((sum, k) => termTable(sum, now.sums[k], now.terms[k], typical.terms[k])));
}

// A field's name hides the form's own property of that name, such as `append`.
const form = document.createDocumentFragment();
const fields = MODEL.inputs.map(addField);
const typical = calculate(MODEL.inputs.map((input) => input.typical), fields.map(() => 0));
document.getElementById("fields").append(form);
document.getElementById("interval").append(MODEL.interval.note);
document.addEventListener("input", update);
document.addEventListener("submit", (event) => event.preventDefault());
update();
