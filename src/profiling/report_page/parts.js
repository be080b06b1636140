// What the figures share. Names from a model enter the page only as text nodes and attribute values.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === 'onclick')
      node.addEventListener('click', value);
    else
      node.setAttribute(name, value);
  }
  for (const child of children.flat()) node.append(child);
  return node;
}

const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
    filled(document.createElementNS('http://www.w3.org/2000/svg', tag), attributes, children);
const show = (id, ...children) => document.getElementById(id).replaceChildren(...children.flat());

const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);
const timeOf = (kernels) => sum(kernels, (kernel) => kernel.ms);
const NONE = '–';
const known = (value, format) => (Number.isFinite(value) ? format(value) : NONE);
const figure = (value) => known(value, (x) => (x >= 1000 ? x.toFixed(0) : x === 0 ? '0' : x.toPrecision(3)));
const percent = (share) => known(share, (x) => `${(100 * x).toFixed(1)}%`);

// Interpolates between the two nearest samples, as `verify` does.
function quantile(samples, share) {
  const sorted = [...samples].sort((a, b) => a - b);
  const rank = share * (sorted.length - 1);
  const below = Math.floor(rank);
  return sorted[below] + (sorted[Math.ceil(rank)] - sorted[below]) * (rank - below);
}

// NaN if none of the kernels has a roof.
function roofShare(kernels) {
  const rated = kernels.filter((kernel) => kernel.roof);
  return sum(rated, (kernel) => kernel.roof.ms) / timeOf(rated);
}

// Warm is far from the roof. The lightness changes too, for those who can't tell the hues apart.
const SHADES = [
  {below: 0.1, name: 'under 10%', colour: '#ec7c4b'},
  {below: 0.25, name: '10–25%', colour: '#f7b067'},
  {below: 0.5, name: '25–50%', colour: '#fbe3a1'},
  {below: 0.75, name: '50–75%', colour: '#c6e0ef'},
  {below: Infinity, name: '75% or more', colour: '#82b4d8'},
];
const UNKNOWN_SHADE = {
  name: 'unknown',
  colour: '#c9ccd2'
};
const colourOf = (kernels) => (SHADES.find((shade) => roofShare(kernels) < shade.below) ?? UNKNOWN_SHADE).colour;

function describeKernel(kernel, totalMs) {
  const roof = kernel.roof ? `, ${percent(roofShare([kernel]))} of the roof` : '';
  const time = `${figure(kernel.ms)} ms, ${percent(kernel.ms / totalMs)} of the time${roof}`;
  return [kernel.modules || kernel.nodes, kernel.label, time].filter(Boolean).join('\n');
}
