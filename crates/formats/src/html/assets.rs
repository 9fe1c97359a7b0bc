//! The files of `viewer/src`, in the form in which a page holds them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, json};

/// Each file's path, with its text.
macro_rules! viewer_files {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../../viewer/", $path)))),*]
    };
}

/// The markup, with slots such as `@@title@@`.
pub const TEMPLATE: &str = include_str!("../../viewer/page.html");

const STYLES: &[(&str, &str)] = viewer_files![
    "styles/theme.css",
    "styles/base.css",
    "styles/layout.css",
    "styles/heading.css",
    "styles/ruler.css",
    "styles/timeline.css",
    "styles/boxes.css",
    "styles/tables.css",
    "styles/source.css",
    "styles/popups.css",
];

const MODULES: &[(&str, &str)] = viewer_files![
    "main.js",
    "model/breakdown.js",
    "model/cache.js",
    "model/calls.js",
    "model/chart-layout.js",
    "model/columns.js",
    "model/comparison.js",
    "model/frames.js",
    "model/graph-layout.js",
    "model/heap.js",
    "model/levels.js",
    "model/outline.js",
    "model/peak.js",
    "model/processes.js",
    "model/profile.js",
    "model/scene.js",
    "model/search.js",
    "model/selection.js",
    "model/shorten.js",
    "panels/call-tree.js",
    "panels/details.js",
    "panels/flame-chart.js",
    "panels/flame-graph.js",
    "panels/function-columns.js",
    "panels/functions.js",
    "panels/memory-track.js",
    "panels/range-boxes.js",
    "panels/search-box.js",
    "panels/shortcuts.js",
    "panels/source.js",
    "panels/splitter.js",
    "panels/stacks.js",
    "panels/timeline-labels.js",
    "panels/timeline.js",
    "panels/toolbar.js",
    "state/store.js",
    "state/view.js",
    "ui/boxes.js",
    "ui/cells.js",
    "ui/colours.js",
    "ui/dom.js",
    "ui/drag.js",
    "ui/fit.js",
    "ui/format.js",
    "ui/highlights.js",
    "ui/lists.js",
    "ui/path-line.js",
    "ui/ruler.js",
    "ui/tip.js",
    "ui/toggles.js",
    "ui/track.js",
];

pub fn style() -> String {
    STYLES.iter().map(|&(_, text)| text).collect()
}

/// An import map that holds each module in a `data:` URL. Modules import each other as `#PATH`,
/// which `viewer/package.json` also defines, so the browser runs them just as they are written.
pub fn import_map() -> String {
    let entries = MODULES.iter().map(|(path, text)| {
        let named = BASE64_STANDARD.encode(format!("{text}//# sourceURL={path}\n"));
        (format!("#{path}"), format!("data:text/javascript;base64,{named}").into())
    });
    json!({ "imports": Map::from_iter(entries) }).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One that is missing would keep the whole page from starting.
    #[test]
    fn the_page_holds_every_module_that_is_imported_and_no_other() {
        let texts = MODULES.iter().map(|&(_, text)| text).chain([TEMPLATE]);
        let specifiers = texts.flat_map(|text| text.split("\"#").skip(1));
        let paths = specifiers.filter_map(|rest| rest.split('"').next());
        let mut imported = Vec::from_iter(paths.filter(|path| path.ends_with(".js")));
        imported.sort_unstable();
        imported.dedup();
        assert_eq!(imported, Vec::from_iter(MODULES.iter().map(|&(path, _)| path)));
    }
}
