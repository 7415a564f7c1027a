// Texts from the model enter the page only as text nodes.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function rounded(value) {
  return Number.isFinite(value) ? String(Number(value.toPrecision(4))) : "–";
}

function percent(chance) {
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

// A field's number, and a warning about it.
function read(input, field) {
  const value = Number(field.value);
  if (field.validity.badInput) return [NaN, `${input.name} is not a number.`];
  if (field.value === "" || (!input.levels && input.missing.includes(value))) {
    if (input.fill === null) return [NaN, `${input.name} is missing, and the model needs it.`];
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

function result(output, value, typicalValue) {
  let shown = rounded(output.ratio ? Math.exp(value - typicalValue) : value);
  const meaning = output.ratio ? `the ${output.ratio} against the typical row` : output.meaning;
  if (Number.isFinite(value) && output.labels.length) shown = value = output.labels[value];
  else if (Number.isFinite(value) && output.heading !== "prediction") shown = percent(value);
  const number = element("output", { name: output.heading }, shown);
  number.dataset.value = value;
  return element("div", {}, meaning[0].toUpperCase() + meaning.slice(1), number);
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
  const now = calculate(cells);
  const warnings = readings.map(([, warning]) => warning).filter(Boolean);
  if (cells.some(Number.isNaN)) now.outputs.fill(NaN);
  else if (![...now.sums, ...now.outputs].every(Number.isFinite)) {
    warnings.push("The formula is not defined for these values.");
    now.outputs.fill(NaN);
  }
  const show = (id, children) => document.getElementById(id).replaceChildren(...children);
  show("results", MODEL.outputs.map((output, at) => result(output, now.outputs[at], typical.outputs[at])));
  show("warnings", warnings.map((warning) => element("p", {}, warning)));
  show("terms", MODEL.sums.map((sum, k) => termTable(sum, now.sums[k], now.terms[k], typical.terms[k])));
}

// A field's name hides the form's own property of that name, such as `append`.
const form = document.createDocumentFragment();
const fields = MODEL.inputs.map(addField);
const typical = calculate(MODEL.inputs.map((input) => input.typical));
document.getElementById("fields").append(form);
document.addEventListener("input", update);
document.addEventListener("submit", (event) => event.preventDefault());
update();
