use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::script::HOSTILE_NAMES;
use crate::support::*;

#[test]
fn the_page_and_the_exports_work_in_a_browser_and_in_their_own_readers() {
    if lacks(&["node", "chromium", "viewer/node_modules"]) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("names.json", serde_json::to_string(&HOSTILE_NAMES).unwrap());
    scratch.write("imported", "main;a 3\nmain;b 1\n");
    for file in ["shop", "hostile", "imported"] {
        for (format, extension) in [
            ("html", "html"),
            ("svg", "svg"),
            ("speedscope", "speedscope.json"),
            ("firefox", "firefox.json"),
        ] {
            scratch.softstep(&format!("export {file} -f {format} -o {file}.{extension}")).text();
        }
    }
    scratch.write("java", "org.example.shop.Cart.add_[j] 9\norg.example.shop.Till.pay_[j] 1\n");
    scratch.softstep("export java -f html -o java.html").text();
    scratch.write("novel", crate::script::novel());
    scratch.softstep("export novel -o novel.html").text();
    scratch.softstep("export novel -o energy.html --measure energy").text();
    scratch.softstep("export shop -f html -o empty.html --function absent").text();
    for tests in ["viewer/tests/page.js", "viewer/tests/exports.js"] {
        scratch.run(Command::new("node").arg(in_repository(tests))).text();
    }
}

#[test]
fn view_hands_a_private_page_to_the_browser_or_says_why_not() {
    let scratch = Scratch::new();
    scratch.write("browser", "cp \"$1\" opened");
    let view = |browser| {
        let mut view = Command::new(SOFTSTEP);
        view.args(["view", "shop"]).env_clear().env("TMPDIR", scratch.path(""));
        scratch.run(view.env("BROWSER", browser))
    };
    let page = view("/bin/sh browser").text();
    assert_eq!(std::fs::metadata(page.trim()).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(scratch.read("opened"), scratch.softstep("export shop -f html").text().as_bytes());
    let run = view("");
    assert!(run.code == Some(0) && run.stderr.contains("there is no display"), "{run:?}");
}
