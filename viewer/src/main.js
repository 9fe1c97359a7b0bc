// Starts the page, and shows each panel the scene whenever the view changes.

import { withSharedFunctions } from "#model/comparison.js";
import { measuresOf, unpack } from "#model/profile.js";
import { sceneMaker } from "#model/scene.js";
import { Details } from "#panels/details.js";
import { FunctionTable } from "#panels/functions.js";
import { SearchBox } from "#panels/search-box.js";
import { addShortcuts } from "#panels/shortcuts.js";
import { Splitter } from "#panels/splitter.js";
import { StackPanel } from "#panels/stacks.js";
import { Timeline } from "#panels/timeline.js";
import { Toolbar } from "#panels/toolbar.js";
import { Store } from "#state/store.js";
import { ownersIn } from "#state/view.js";
import { addMissingColours } from "#ui/colours.js";
import { byId, element } from "#ui/dom.js";
import { fittedText } from "#ui/fit.js";
import { weightText } from "#ui/format.js";
import { hideTip } from "#ui/tip.js";

/**
 * @import { Profile } from "#model/profile.js"
 * @import { Contents } from "#model/scene.js"
 */

/** @returns {Promise<Contents>} */
async function readContents() {
  const first = byId("profile").dataset.owners ?? "";
  const owners = byId("other").textContent
    ? { first, shown: ownersIn(location.hash, first) }
    : undefined;
  const isOther = owners !== undefined && owners.shown !== first;
  if (isOther) byId("summary").textContent = byId("other-summary").textContent;
  const later = await unpack(byId(isOther ? "other" : "profile").textContent);
  const terms = JSON.parse(byId("comparison").textContent);
  if (!terms) return { profile: later, measures: measuresOf(later), owners };
  const [before, profile] = withSharedFunctions(await unpack(byId("baseline").textContent), later);
  return { profile, measures: measuresOf(profile), baseline: { profile: before, terms } };
}

/**
 * Sets up what depends on the profiles but not on the view.
 * @param {Contents} contents
 */
function preparePage({ profile, baseline }) {
  const profiles = baseline ? [profile, baseline.profile] : [profile];
  const states = profiles.flatMap(({ contexts }) => contexts.map(({ state }) => state));
  addMissingColours([...profile.kinds, ...states]);
  document.body.classList.toggle("comparing", Boolean(baseline));
  document.body.classList.add("ready");
  const title = byId("title");
  title.title = title.textContent;
  title.replaceChildren(fittedText(title.title));
}

/**
 * Makes the columns of amounts as wide as the longest can be.
 * @param {Profile[]} profiles
 */
function fitAmounts(profiles) {
  const longest = profiles.map((side) =>
    side.unit === "bytes" ? "1000.0 MiB" : weightText(side.total, side),
  );
  const letters = Math.max(...longest.map(({ length }) => length));
  document.body.style.setProperty("--amount-letters", String(letters));
}

/** @param {Contents} contents */
function start(contents) {
  preparePage(contents);
  const sceneOf = sceneMaker(contents);
  const store = new Store(contents, draw);
  const stacks = new StackPanel(contents, store);
  const functions = new FunctionTable(contents, store);
  const searchBox = new SearchBox(store, { goToMatch, leave: () => stacks.focus() });
  const hasProcesses =
    !contents.baseline && contents.profile.processes.some(({ pid }) => pid !== 0);
  // A panel that changes the room of another comes before it.
  const panels = [
    new Splitter(store),
    new Toolbar(contents, store),
    searchBox,
    ...(hasProcesses ? [new Timeline(contents.profile, store)] : []),
    new Details(store),
    functions,
    stacks,
  ];

  function draw() {
    // Every panel is built for one profile, so the page starts again once the view is in its address.
    if (contents.owners && store.view.owners !== contents.owners.shown) {
      return queueMicrotask(() => location.reload());
    }
    const scene = sceneOf(store.view);
    document.documentElement.dataset.theme = scene.view.theme;
    const { baseline } = contents;
    fitAmounts([scene.selection.profile, ...(baseline ? [baseline.profile] : [])]);
    hideTip();
    for (const panel of panels) panel.show(scene);
  }

  /** @param {1 | -1} step */
  function goToMatch(step) {
    const scene = sceneOf(store.view);
    const func = scene.search.matches && functions.next(step);
    if (func === undefined) return;
    const { tab, zoom } = scene.view;
    const newZoom = tab === "graph" ? stacks.graph.zoomThatShows(scene, func) : zoom;
    store.update({ func: [func], line: [], zoom: newZoom });
  }

  addShortcuts(contents, store, () => searchBox.focus());
  addEventListener("resize", draw);
  draw();
}

try {
  start(await readContents());
} catch (error) {
  document.body.classList.remove("ready");
  const text = `This browser could not show the interactive view (${error}). Try a newer one.`;
  byId("remarks").append(element("li", "warning", text));
  throw error;
}
