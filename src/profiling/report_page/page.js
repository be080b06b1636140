// Fills the page, and again when the reader chooses a package or a module.

const {packages, verdict, ingot_version} = JSON.parse(document.getElementById('data').textContent);
const view = {
  chosen: packages.find((one) => one.kernels.length > 0) ?? packages[0],
  path: wrappedModule(packages.flatMap((one) => one.kernels))
};

function change(changes) {
  Object.assign(view, changes);
  const {chosen, path} = view;
  const open = (other) => change({path: other});
  show(
      'tabs',
      packages.length < 2 ?
          [] :
          packages.map(
              (one) =>
                  html('button', {'aria-pressed': one === chosen, onclick: () => change({chosen: one})}, one.path)));
  show(
      'trail', html('button', {onclick: () => open([])}, 'the whole model'),
      path.flatMap((step, i) => [' › ', html('button', {onclick: () => open(path.slice(0, i + 1))}, nameOf(step))]));
  show('modules', moduleTable(packages, path, open));
  if (chosen.kernels.length === 0) {
    for (const id of ['treemap', 'roofline', 'kernels'])
      show(id, html('p', {}, `${chosen.path} has not been profiled on its target.`));
    return;
  }
  show('treemap', treemap(chosen.kernels, path, document.getElementById('treemap').clientWidth, open));
  show('roofline', rooflinePlot(kernelsIn(chosen.kernels, path), timeOf(chosen.kernels)));
  show('kernels', kernelTable(chosen.kernels, path));
}

document.title = `Ingot report: ${[...new Set(packages.map((one) => one.model))].join(', ')}`;
document.querySelector('h1').textContent = document.title;
show('packages', packageTable(packages, verdict));
show('accuracy', accuracyTable(verdict));
const reference = verdict?.reference;
show(
    'latency', latencyPlot([
      ...(reference ?
              [{...reference, name: reference.source ? `${reference.source} on ${reference.device}` : reference.path}] :
              []),
      ...packages.map((one) => ({...one, name: one.path})),
    ]));
show('legend', 'Share of the roof reached:', [
  ...SHADES, UNKNOWN_SHADE
].flatMap((shade) => [' ', html('span', {style: `background:${shade.colour}`}, shade.name)]));
show('footer', `Written by Ingot ${ingot_version}.`);
change({});
addEventListener('resize', () => change({}));
