// Time by torch module, as nested rectangles.

// No child of a torch module has a dot in its name, so none has this one.
const UNATTRIBUTED = '.unattributed';
const nameOf = (step) => (step === UNATTRIBUTED ? 'unattributed' : step);
const pathOf = (kernel) => (kernel.owner === null ? [UNATTRIBUTED] : kernel.owner.split('.').filter(Boolean));
const kernelsIn = (kernels, path) => kernels.filter((kernel) => path.every((step, i) => pathOf(kernel)[i] === step));

// A module's children, and the kernels that lie in none of them, slowest first. A child that holds nothing but one
// module stands for that one.
function partsOf(kernels, path) {
  const children = new Map();
  const parts = [];
  for (const kernel of kernels) {
    const step = pathOf(kernel)[path.length];
    if (step === undefined)
      parts.push({kernel, kernels: [kernel]});
    else if (children.has(step))
      children.get(step).push(kernel);
    else
      children.set(step, [kernel]);
  }
  for (const inside of children.values()) {
    const first = pathOf(inside[0]);
    let length = path.length + 1;
    while (length < first.length && inside.every((kernel) => pathOf(kernel)[length] === first[length])) ++length;
    parts.push({path: first.slice(0, length), kernels: inside});
  }
  return parts.map((part) => ({...part, ms: timeOf(part.kernels)})).sort((a, b) => b.ms - a.ms);
}

// The path of the one module that has all of the kernels, where a model only wraps another.
function wrappedModule(kernels) {
  const [first, ...others] = partsOf(kernels, []);
  return others.length === 0 && first?.path && first.kernels.length > 1 ? first.path : [];
}

// Lays the parts out in strips along the shorter side, ending a strip when one more would make it less square
// (Bruls, Huizing and van Wijk, "Squarified Treemaps").
function squarify(parts, {x, y, width, height}) {
  const boxes = [];
  while (boxes.length < parts.length) {
    const rest = parts.slice(boxes.length);
    const restMs = sum(rest, (part) => part.ms);
    const [side, length] = [Math.min(width, height), Math.max(width, height)];
    const strip = (count) => {
      const ms = sum(rest.slice(0, count), (part) => part.ms);
      const thickness = (length * ms) / restMs;
      const extents = rest.slice(0, count).map((part) => (side * part.ms) / ms);
      return {thickness, extents, worst: Math.max(extents[0] / thickness, thickness / extents[count - 1])};
    };
    let count = 1;
    while (count < rest.length && strip(count + 1).worst <= strip(count).worst) ++count;
    const {thickness, extents} = strip(count);
    const upright = width >= height;
    let offset = 0;
    for (const extent of extents) {
      boxes.push(
          upright ? {x, y: y + offset, width: thickness, height: extent} :
                    {x: x + offset, y, width: extent, height: thickness});
      offset += extent;
    }
    if (upright)
      [x, width] = [x + thickness, width - thickness];
    else
      [y, height] = [y + thickness, height - thickness];
  }
  return boxes;
}

function treemap(kernels, top, width, open) {
  const [HEIGHT, HEADER, MARGIN] = [520, 16, 2];
  const totalMs = timeOf(kernels);
  const canvas = html('div', {class: 'canvas'});
  // A click on a kernel opens `outermost`, the child of the top that it lies in.
  const draw = (inside, path, area, outermost) => {
    const parts = partsOf(inside, path).filter((part) => part.ms > 0);
    squarify(parts, area).forEach((box, i) => {
      const part = parts[i];
      const place = `left:${box.x}px;top:${box.y}px;width:${box.width}px;height:${box.height}px`;
      const coloured = `${place};background:${colourOf(part.kernels)}`;
      const share = percent(part.ms / totalMs);
      const caption = (...lines) => (box.width > 30 && box.height > 14 ? lines.join('\n ') : '');
      if (part.kernel || (part.kernels.length === 1 && part.path[0] !== UNATTRIBUTED)) {
        const [kernel] = part.kernels;
        const prefix = path.length > 0 ? `${path.join('.')}.` : '';
        const name = kernel.modules.startsWith(prefix) ? kernel.modules.slice(prefix.length) : '';
        const lines = [name, share, kernel.label].filter(Boolean);
        const attributes = {class: 'kernel', style: coloured, title: describeKernel(kernel, totalMs)};
        canvas.append(html('div', {...attributes, onclick: () => open(outermost ?? top)}, caption(...lines)));
        return;
      }
      const roomy = box.width > 48 && box.height > 2.5 * HEADER;
      const title = `${part.path.map(nameOf).join('.')}\n${figure(part.ms)} ms, ${share} of the time`;
      const style = roomy ? place : `${coloured};color:#14181f`;
      // A number says little without the name of its list.
      const numbered = path.length > 0 && /^\d+$/.test(part.path[path.length]);
      const name = part.path.slice(path.length - (numbered ? 1 : 0)).map(nameOf).join('.');
      canvas.append(html(
          'button', {class: 'module', style, title, onclick: () => open(part.path)}, caption(`${name}  ${share}`)));
      if (!roomy) return;
      const inner = {width: box.width - 2 * MARGIN, height: box.height - HEADER - MARGIN};
      draw(part.kernels, part.path, {x: box.x + MARGIN, y: box.y + HEADER, ...inner}, outermost ?? part.path);
    });
  };
  draw(kernelsIn(kernels, top), top, {x: 0, y: 0, width, height: HEIGHT});
  return canvas;
}
