//! `softstep view`: where its page goes, and what goes into it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use softstep_profile::file::event::{Ending, Mode};

use super::profiles::SHOP_PY;
use crate::script::{self, Script};
use crate::support::*;

/// Opens only what snapd's `home` interface lets a snap read.
const SNAP_BROWSER: &str = r#"
page=$(/bin/realpath "$1")
case $page in
    "$HOME"/.* | "$HOME"/snap/*) exit 1 ;;
    "$HOME"/*) test -O "$page" && /bin/cp "$page" opened ;;
    *) exit 1 ;;
esac"#;

/// Runs `view shop` with a home and a temporary folder in the scratch folder.
fn view(scratch: &Scratch, home: &str, browser: &str) -> Run {
    let root = scratch.path("").canonicalize().unwrap();
    let mut view = Command::new(SOFTSTEP);
    view.args(["view", "shop", "--frames", "all"]).env_clear().env("BROWSER", browser);
    scratch.run(view.env("HOME", root.join(home)).env("TMPDIR", root))
}

fn page_of(run: Run) -> PathBuf {
    run.text().trim().into()
}

fn mode_of(path: &Path) -> u32 {
    fs::metadata(path).unwrap().permissions().mode() & 0o777
}

/// The profile that a page holds, which is otherwise compressed out of sight.
fn unpacked(scratch: &Scratch, page: &str) -> String {
    let unpack = format!(
        r#"sed -n 's/^<script id="profile"[^>]*>\([^<]*\).*/\1/p' {page} | base64 -d | gunzip >plain"#
    );
    scratch.run(Command::new("sh").args(["-c", &unpack])).text();
    String::from_utf8_lossy(&scratch.read("plain")).into()
}

#[test]
fn a_snap_browser_can_open_the_page_and_nobody_else_can() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("home")).unwrap();
    scratch.write("browser", SNAP_BROWSER);
    let page = page_of(view(&scratch, "home", "/bin/sh browser"));
    let exported = scratch.softstep("export shop -f html --source").text();
    assert!(scratch.read("opened") == exported.as_bytes());
    assert_eq!([mode_of(&page), mode_of(page.parent().unwrap())], [0o600, 0o700]);
}

#[test]
fn without_a_home_or_a_browser_the_page_is_still_written_and_private() {
    let scratch = Scratch::new();
    let run = view(&scratch, "absent", "");
    assert!(run.stderr.contains("there is no display"), "{run:?}");
    let page = page_of(run);
    assert_eq!([mode_of(&page), mode_of(page.parent().unwrap())], [0o600, 0o700]);
    assert!(!scratch.path("absent").exists());
}

#[test]
fn old_pages_are_removed_and_nothing_else_is() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("home")).unwrap();
    let new_page = || page_of(view(&scratch, "home", ""));
    let age = |path: &Path| File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    let (stale, renamed) = (new_page(), scratch.path("home/softstep-pages/keep.html"));
    fs::rename(new_page(), &renamed).unwrap();
    age(&stale);
    age(&renamed);
    let recent = new_page();
    assert!(!stale.exists() && recent.exists());

    let [.., newest] = [(); 11].map(|()| new_page());
    assert!(!recent.exists() && newest.exists() && renamed.exists());
    assert_eq!(fs::read_dir(scratch.path("home/softstep-pages")).unwrap().count(), 10 + 1);
}

#[test]
fn a_page_holds_source_only_for_view_or_when_asked_and_only_of_sampled_functions() {
    let scratch = Scratch::new();
    scratch.write("shop.py", SHOP_PY);
    for (command, has_source, says_so) in [
        ("export shop", false, false),
        ("export shop --source", true, false),
        ("view shop --no-open", true, true),
        ("view shop --no-open --no-source", false, false),
        ("view shop shop --no-open", true, true),
        ("view shop shop --no-open --no-source", false, false),
    ] {
        let run = scratch.softstep(&format!("{command} -o page.html"));
        assert_eq!(run.stderr.contains("holds source code from 1 file"), says_so, "{command}");
        run.text();
        let data = unpacked(&scratch, "page.html");
        assert_eq!(data.contains("return sign(packed)"), has_source, "{command}");
        assert!(!data.contains("hunter2") && !data.contains("never sampled"), "{command}");
    }
    scratch.softstep("export shop --source -f folded").fails_with("only html can hold source");
    assert_eq!(scratch.softstep("export shop -f html --source-path .").code, Some(2));
}

#[test]
fn source_stops_at_its_limit_with_the_lightest_functions_left_out() {
    const FUNCTIONS: u64 = 60;
    const LINES: u64 = 250;
    let scratch = Scratch::new();
    let mut script = Script::new("big", Mode::Cpu);
    script.process(1, 0, "big", (0, FUNCTIONS), Ending::Exited(0));
    let mut text = String::new();
    for id in 0..FUNCTIONS {
        text += &format!("def f{id}():\n");
        text += &format!("    body_of_{id}_ = '{}'\n", "x".repeat(500)).repeat(LINES as usize - 1);
        script.run(1, (0, FUNCTIONS - id), &format!("f{id}|big.py|{}", id * LINES + 2), &[]);
    }
    scratch.write("big.py", text);
    scratch.write("big", script.finish());
    scratch.softstep("export big --source -o page.html").text();
    let data = unpacked(&scratch, "page.html");
    assert!(data.contains("body_of_40_") && !data.contains("body_of_45_"));
    assert!(data.contains("a page holds only 4 MiB") && data.len() < 5 << 20);
}

#[test]
fn view_refuses_to_compare_what_diff_refuses() {
    let scratch = Scratch::new();
    scratch.write("novel", script::novel());
    scratch.softstep("export novel --measure energy -o energy.pprof").text();
    let view = |arguments: &str| scratch.softstep(&format!("view --no-open {arguments}"));
    view("shop energy.pprof -o page.html").fails_with("add --shares");
    view("shop novel --function pack -o page.html").fails_with("novel has no samples to compare");
    view("shop novel -o novel").fails_with("it is also an input");
    assert!(!scratch.path("page.html").exists());
    view("shop energy.pprof --shares -o page.html").text();
}
