// The main panel: its tabs, and whichever of its views is shown. A hidden view does no work.

import { changeDetector } from "#model/cache.js";
import { isCode } from "#model/calls.js";
import { CallTreeTable } from "#panels/call-tree.js";
import { FlameChart } from "#panels/flame-chart.js";
import { FlameGraph } from "#panels/flame-graph.js";
import { SourceView } from "#panels/source.js";
import { canInvert, tabsOf } from "#state/view.js";
import { withSwatch } from "#ui/colours.js";
import { byId, element } from "#ui/dom.js";
import { titleOf } from "#ui/format.js";
import { Toggles } from "#ui/toggles.js";

/**
 * @import { Contents, Scene } from "#model/scene.js"
 * @import { Store } from "#state/store.js"
 */

/**
 * @typedef {object} StackView
 * @property {HTMLElement} port The element that holds it and scrolls.
 * @property {(scene: Scene) => string | undefined} [whyEmpty] A sentence to show in its place.
 * @property {(scene: Scene) => void} show
 * @property {(isWanted: (func: number) => boolean) => void} [reveal] Scrolls to such a function.
 */

const TITLES = { graph: "Flame graph", tree: "Call tree", chart: "Flame chart", source: "Source" };

export class StackPanel {
  #toggles;
  /** @type {Record<string, StackView>} */
  #views;
  #isNewSelection = changeDetector();
  #isNewSearch = changeDetector();
  #isNewChoice = changeDetector();

  /**
   * @param {Contents} contents
   * @param {Store} store
   */
  constructor(contents, store) {
    this.graph = new FlameGraph(store);
    this.#views = {
      graph: this.graph,
      tree: new CallTreeTable(store),
      chart: new FlameChart(store),
      source: new SourceView(),
    };
    this.#toggles = new Toggles(store);
    const titles = Object.entries(TITLES).filter(([tab]) => tabsOf(contents).includes(tab));
    this.#toggles.addChoice(byId("tabs"), "tab", Object.fromEntries(titles));
    this.#toggles.add(
      byId("direction"),
      "Inverted",
      ({ inverted }) => inverted,
      ({ inverted }) => ({ inverted: !inverted, zoom: [] }),
    );
  }

  /** @param {Scene} scene */
  show(scene) {
    const { view, search } = scene;
    this.#toggles.show();
    byId("direction").hidden = !canInvert(view);
    byId("kind-legend").hidden = view.tab === "source";
    if (this.#isNewSelection(scene.selection, view.tab)) showLegend(scene);

    const current = this.#views[view.tab];
    const whyEmpty = scene.isEmpty ? "No samples here." : current.whyEmpty?.(scene);
    byId("empty").hidden = !whyEmpty;
    byId("empty").textContent = whyEmpty ?? "";
    for (const other of Object.values(this.#views)) {
      other.port.hidden = other !== current || Boolean(whyEmpty);
    }
    if (whyEmpty) return;
    current.show(scene);

    const [{ matches }, [chosen]] = [search, view.func];
    if (this.#isNewSearch(search, current) && matches) current.reveal?.((func) => matches[func]);
    if (this.#isNewChoice(chosen, current) && chosen !== undefined) {
      current.reveal?.((func) => func === chosen);
    }
  }

  /** Moves the focus to the view that is shown. */
  focus() {
    const stop = byId("stacks").querySelector('.port:not([hidden]) [tabindex="0"]');
    if (stop instanceof HTMLElement) stop.focus({ preventScroll: true });
  }
}

/** @param {Scene} scene */
function showLegend({ view, selection: { tree, funcTotal }, comparison }) {
  const kinds = new Set(tree.kinds.filter((kind, func) => funcTotal[func] > 0 && isCode(kind)));
  const titles =
    comparison && view.tab === "graph"
      ? Object.entries({ grew: "Grew", shrank: "Shrank", marker: "Within noise" })
      : [...kinds].sort().map((kind) => [kind, titleOf(kind)]);
  byId("kind-legend").replaceChildren(
    ...titles.map(([colour, title]) => withSwatch(element("span", "", title), colour)),
  );
  if (comparison && view.tab === "graph") byId("kind-legend").append("Width: before + after");
}
