//! PHP's frames, as a command and behind nginx. `.ci/run` installs the interpreters.

use rustix::io::Errno;
use rustix::process::Signal;
use serde_json::Value;

use crate::attach::{attach, await_attached};
use crate::support::fpm::{self, PhpSite, folder_with_programs};
use crate::support::*;

const FILE: &str = "out.softstep";
const OLDEST: &str = "8.1";
const DEBIAN: &str = "8.2";
const NEWEST: &str = "8.5";
const UNREADABLE: &str = "[unreadable PHP frames]";
const REFUSED: i32 = Errno::PERM.raw_os_error();

/// What runs the code.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Engine {
    Plain,
    Opcache,
    /// With this `opcache.jit`.
    Jit(&'static str),
}

use Engine::{Jit, Opcache, Plain};

const ENGINES: [Engine; 4] = [Plain, Opcache, Jit("tracing"), Jit("function")];

fn path_of(version: &str, program: &str) -> String {
    match version {
        DEBIAN => format!("/usr/bin/{program}{DEBIAN}"),
        _ => format!("{SOURCES}/../target/phps/{version}/bin/{program}"),
    }
}

fn flags(version: &str, engine: Engine) -> String {
    // From 8.5 opcache is built in. It leaves a file alone for two seconds, unless told otherwise.
    let load = if version == NEWEST { "" } else { "-dzend_extension=opcache" };
    let opcache = format!("{load} -dopcache.enable_cli=1 -dopcache.file_update_protection=0");
    match engine {
        Plain => "-dopcache.enable=0".into(),
        Opcache => format!("{opcache} -dopcache.jit=off"),
        Jit(mode) => format!("{opcache} -dopcache.jit={mode} -dopcache.jit_buffer_size=16M"),
    }
}

/// One way to run PHP.
struct Php(Vec<String>);

impl Php {
    fn find(version: &str, engine: Engine) -> Option<Self> {
        let path = path_of(version, "php");
        satisfied(installed(&path)).then_some(())?;
        eprintln!("PHP {version}, {engine:?}");
        let flags = flags(version, engine);
        let php = Self(
            [&path, "-n"].into_iter().chain(flags.split_whitespace()).map(Into::into).collect(),
        );
        if let Jit(_) = engine {
            let check = php.command(&["-r", "echo opcache_get_status()['jit']['on'];"]);
            assert_eq!(Folder::new().run(&check).stdout, "1", "the JIT compiler is off");
        }
        Some(php)
    }

    /// These, or at full size every version with every engine.
    fn each(usual: &[(&'static str, Engine)]) -> impl Iterator<Item = Self> {
        let all = [OLDEST, DEBIAN, NEWEST].map(|version| ENGINES.map(|engine| (version, engine)));
        sized(usual.to_vec(), all.concat()).into_iter().filter_map(|it| Self::find(it.0, it.1))
    }

    fn command<'a>(&'a self, arguments: &[&'a str]) -> Vec<&'a str> {
        self.0.iter().map(String::as_str).chain(arguments.iter().copied()).collect()
    }
}

fn has(stack: &[String], name: &str) -> bool {
    stack.iter().any(|frame| frame == name)
}

/// The number of the line of a program that ends with this text.
fn line_of(folder: &Folder, file: &str, end: &str) -> usize {
    let source = String::from_utf8(folder.read(file)).unwrap();
    1 + source.lines().position(|line| line.ends_with(end)).unwrap()
}

#[track_caller]
fn assert_whole(profile: &Profile) {
    let is_cut = |stack: &[String]| stack[0].starts_with('[') || has(stack, UNREADABLE);
    let (cut, all) = (profile.ms_where(is_cut), profile.ms_under(&[]));
    eprintln!("  whole: {:.1}% of {all} ms", 100.0 - 100.0 * cut / all);
    assert!(cut < all * 0.05, "{cut} of {all} ms are cut:\n{}", profile.heaviest(is_cut));
}

fn check_tree(php: &Php, setup: Setup) {
    let folder = folder_with_programs();
    let profile = folder.profile_of(setup, &php.command(&["tree.php"]));
    let closure = |end| format!("{{closure:{}}}", line_of(&folder, "shop.php", end));
    let (method, callback) =
        (format!("Shop\\Cart::{}", closure("(function () {")), closure("$other) {"));
    let generators = "Shop\\in_fiber Shop\\outer Shop\\middle Shop\\inner";
    for path in [
        format!("{{main}} Shop\\Cart::total {method} Burning\\burn Burning\\series"),
        format!("{{main}} Shop\\sorting usort zend_call_function {callback} Burning\\burn"),
        format!("{{main}} Shop\\resuming Fiber::resume {generators} Burning\\burn"),
        "{main} Shop\\joining implode php_implode".into(),
    ] {
        let path = Vec::from_iter(path.split(' '));
        eprintln!("  {}: {} of 300 ms", path[1], profile.ms_under(&path));
        profile.assert_ms(&path, 300.0);
    }
    assert_whole(&profile);

    let shown = Profile::filtered(&folder, FILE, &["--frames", "program"]);
    let exact = ["{main}", "Shop\\sorting", "usort", &callback, "Burning\\burn", "Burning\\repeat"];
    let has_no_plumbing = |stack: &[String]| stack.len() >= 6 && stack[..6] == exact;
    assert!(shown.ms_where(has_no_plumbing) > 270.0, "{}", shown.overview());
}

#[test]
fn known_work_reads_true_with_and_without_each_jit_compiler() {
    let engines = [Plain, Jit("function")];
    let usual = [OLDEST, NEWEST].map(|version| engines.map(|engine| (version, engine)));
    Php::each(&usual.concat()).for_each(|php| check_tree(&php, Setup::Plain));
}

#[test]
fn the_same_with_perf_events_denied_and_for_an_ordinary_user() {
    for php in Php::each(&[(OLDEST, Jit("tracing")), (NEWEST, Jit("tracing"))]) {
        check_tree(&php, Setup::PerfRefused(REFUSED));
    }
    Php::find(DEBIAN, Opcache).inspect(|php| check_tree(php, Setup::OrdinaryRefused(REFUSED)));
}

#[test]
fn a_library_s_frames_lie_between_its_caller_and_its_callback() {
    for version in sized(&[NEWEST][..], &[OLDEST, NEWEST]) {
        let Some(php) = Php::find(version, Plain) else { continue };
        let profile =
            folder_with_programs().profile_of(Setup::Plain, &php.command(&["callback.php"]));
        profile
            .assert_ms(&["{main}", "SQLite3::querySingle", "sqlite3_step", "Burning\\burn"], 300.0);
        profile.assert_ms(&["{main}", "preg_match_all"], 300.0);
        assert_whole(&profile);
    }
}

#[test]
fn hundreds_of_nested_callbacks_into_compiled_code_are_whole_and_annotate_says_what_is_inexact() {
    let (Some(php), folder) = (Php::find(DEBIAN, Jit("function")), folder_with_programs()) else {
        return;
    };
    let profile = folder.profile_of(Setup::Plain, &php.command(&["nested.php"]));
    profile.assert_ms(&["{main}", "array_map", "Burning\\burn"], 300.0);
    assert_whole(&profile);
    let listing = folder.softstep(&["annotate", "*series"]).success().stdout;
    assert!(listing.contains("PHP's JIT compiler"), "{listing}");
}

#[test]
fn annotate_has_the_lines_of_loops_that_call_nothing() {
    for version in sized(&[DEBIAN][..], &[OLDEST, DEBIAN, NEWEST]) {
        let (Some(php), folder) = (Php::find(version, Plain), folder_with_programs()) else {
            continue;
        };
        let printed = folder.record(&[], &php.command(&["lines.php"])).success().stdout;
        let times = Vec::from_iter(printed.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
        let name = format!("*closure:{}*", line_of(&folder, "lines.php", "void {"));
        let listing = folder.softstep(&["annotate", &name]).success().stdout;
        let rows = Vec::from_iter(listing.lines());
        for (column, mark) in ["// first", "// second"].into_iter().enumerate() {
            let at = rows.iter().position(|row| row.ends_with(mark)).expect(&listing);
            let self_ms = |row: &str| {
                row[..20].split_whitespace().next().map_or(0.0, |it| it.parse().unwrap())
            };
            let (head, body) = (self_ms(rows[at - 1]), self_ms(rows[at]));
            let truth = times.iter().skip(column).step_by(2).sum();
            eprintln!("  {mark}: {head} + {body} of {truth:.0} ms");
            assert_near(&listing, head + body, truth, 10.0);
            assert!(body > head, "{listing}");
        }
    }
}

#[test]
fn waits_have_their_reasons_in_wall_mode_and_in_a_dump_and_names_outlive_a_kill() {
    for php in Php::each(&[(OLDEST, Jit("function")), (NEWEST, Jit("function"))]) {
        let (folder, command) = (folder_with_programs(), php.command(&["waits.php"]));
        let recording = folder.start_recording(Setup::Plain, &["--mode", "wall"], &command);
        let pid = recording.program_pid().to_string();
        let dump = wait_until("the wait for the lock", || {
            Some(folder.softstep(&["dump", "--pid", &pid]).success().stdout)
                .filter(|dump| dump.contains("flock"))
        });
        let place = format!("waits.php:{}", line_of(&folder, "waits.php", "// for ever"));
        assert!(dump.contains("Fiber::start") && dump.matches(&place).count() == 2, "{dump}");
        let printed =
            |name: &str| recording.await_line(&format!("{name} ")).parse::<f64>().unwrap();
        let waits = [("usleep", "sleep"), ("proc_close", "child")].map(|it| (it, printed(it.0)));
        // This kills the program and the recorder.
        drop(recording);

        let profile = wait_until("the last samples", || {
            Some(folder.profile()).filter(|it| it.ms_under(&["{main}", "Burning\\burn"]) > 270.0)
        });
        assert_eq!(profile.ms_under(&["[unnamed runtime function]"]), 0.0);
        // The wait that the kill has cut short has no stack.
        assert_whole(&Profile::filtered(&folder, FILE, &["--function", "?main?"]));
        for ((function, reason), truth) in waits {
            let found = profile.ms_under(&["{main}", function]);
            eprintln!("  {function}: {found} of {truth:.0} ms");
            // `proc_open` is in the program's figure too.
            let opening = if reason == "child" { profile.ms_under(&["proc_open"]) } else { 0.0 };
            assert_near(&profile.overview(), found + opening, truth, 10.0);
            let report = folder.softstep(&["report", "--json", "--function", function]).success();
            let report: Value = serde_json::from_str(&report.stdout).unwrap();
            assert_eq!(report["thread_groups"][0]["states"][0]["reason"], reason, "{report}");
        }
    }
}

#[test]
fn the_limit_on_execution_time_still_ends_a_script() {
    let Some(php) = Php::find(DEBIAN, Jit("tracing")) else { return };
    let (folder, source) = (folder_with_programs(), "require 'burning.php'; Burning\\burn(9000);");
    let run = folder.record(&[], &php.command(&["-dmax_execution_time=1", "-r", source]));
    assert!(run.stdout.contains("Maximum execution time of 1 second exceeded"), "{run:?}");
    assert_eq!(run.status.code(), Some(255));
    folder.profile().assert_ms(&["{main}", "Burning\\burn"], 1000.0);
}

#[test]
fn code_objects_and_fibers_that_come_and_go_never_get_a_wrong_name() {
    const BUILT_IN: &str = "array_map array_sum count file_exists file_put_contents gc_collect_cycles \
        getrusage gettype hrtime is_file max md5 min range sprintf str_repeat";
    for php in Php::each(&[(OLDEST, Jit("tracing")), (NEWEST, Plain)]) {
        let (folder, ms) = (folder_with_programs(), sized("700", "5000"));
        assert_whole(&folder.profile_of(Setup::Plain, &php.command(&["churn.php", ms])));
        let report = folder.softstep(&["report", "--json", "-n0"]).success().stdout;
        let report: Value = serde_json::from_str(&report).unwrap();
        let functions = report["functions"].as_array().unwrap().iter();
        let functions = Vec::from_iter(functions.filter(|it| it["language"] == "php"));
        assert!(functions.len() > 15, "{report}");
        for function in functions {
            let [name, file] = ["function", "file"].map(|it| function[it].as_str().unwrap_or(""));
            let is_right = match name.split_once("::") {
                Some(("class@anonymous", method)) => file.ends_with(&format!("/{method}.php")),
                Some(("Fiber" | "Exception" | "Churn\\Node", _)) => true,
                _ if file.is_empty() => {
                    name.starts_with('[') || BUILT_IN.split(' ').any(|it| it == name)
                }
                _ => ["Churn\\", "Burning\\", "{main}", "{closure:"]
                    .iter()
                    .any(|it| name.starts_with(it)),
            };
            assert!(is_right, "{function}");
        }
    }
}

/// Asks for two pages in turn, and gives the CPU time that each says it has used.
fn visit(site: &PhpSite, rounds: u32) -> [f64; 2] {
    let used_ms = |target| site.get(target).unwrap().parse::<f64>().unwrap();
    let targets = ["/aaa/1?ms=20&key=hunter2", "/bbb/2?key=hunter2&ms=30"];
    (0..rounds)
        .map(|_| targets.map(used_ms))
        .fold([0.0; 2], |sum, it| [sum[0] + it[0], sum[1] + it[1]])
}

fn check_pages(site: &PhpSite, truths: [f64; 2], percent: f64) {
    for (index, path) in ["/aaa/1", "/bbb/2"].into_iter().enumerate() {
        let label = format!("path={path}");
        let profile = Profile::filtered(&site.folder, FILE, &["--label", &label]);
        let [own, other] = [index, 1 - index].map(|it| ["page_aaa", "page_bbb"][it]);
        let found = profile.ms_under(&["{main}", own, "Burning\\burn"]);
        eprintln!("  {path}: {found} of {:.0} ms", truths[index]);
        assert_near(&profile.overview(), found, truths[index], percent);
        assert_eq!(profile.ms_under(&[other]), 0.0, "{}", profile.overview());
        assert_whole(&profile);
    }
    // The file is compressed, so this looks at every label in it.
    let labels = site.folder.softstep(&["report", "--by", "label:path", "-n0"]).success().stdout;
    assert!(labels.contains("/aaa/1") && !labels.contains("hunter2"), "{labels}");
}

fn record_site(server: &str) -> Profile {
    let (site, script) = (PhpSite::new(""), PhpSite::script(&[server]));
    let recording = site.folder.start_recording(Setup::Plain, &[], &["sh", "-c", &script]);
    site.await_ready();
    let truths = visit(&site, 20);
    assert!(!site.stop(&recording).warned());
    check_pages(&site, truths, 10.0);
    site.folder.profile()
}

#[test]
fn fpm_s_samples_have_the_path_that_the_client_asked_for() {
    need!(fpm::is_installed());
    for &engine in sized(&[Plain, Jit("tracing")][..], &ENGINES) {
        eprintln!("FPM, {engine:?}");
        let profile = record_site(&PhpSite::fpm(&flags(DEBIAN, engine)));
        assert_eq!(profile.unfollowed(), [""; 0]);
        assert!(profile.processes().len() >= 4 + fpm::WORKERS, "{}", profile.info);
    }
}

/// conda-forge has no FPM, but this has the same code for FastCGI.
#[test]
fn so_have_those_of_php_cgi() {
    for version in sized(&[NEWEST][..], &[OLDEST, NEWEST]) {
        let path = path_of(version, "php-cgi");
        need!(fpm::is_installed(), installed(&path));
        record_site(&format!("{path} -n {} -b ./{}", flags(version, Plain), fpm::SOCKET));
    }
}

fn attach_to_site(setup: Setup, engine: Engine, percent: f64) {
    let (site, server) = (PhpSite::new(""), PhpSite::fpm(&flags(DEBIAN, engine)));
    let servers = site.folder.start(&["sh", "-c", &PhpSite::script(&[&server])]);
    site.await_ready();
    let recording = attach(&site.folder, setup, servers.program_pid(), &[]);
    await_attached(&site.folder);
    // A worker's frames are copied in time only once the recorder has walked its first sample.
    for _ in 0..3 * fpm::WORKERS {
        site.get("/aaa/first?ms=40").unwrap();
    }
    let truths = visit(&site, sized(30, 100));
    send(recording.pid(), Signal::INT);
    recording.wait().success();
    site.stop(&servers);
    check_pages(&site, truths, percent);
}

#[test]
fn a_running_fpm_is_read_with_perf_events() {
    need!(fpm::is_installed(), perf_events());
    for &engine in sized(&[Jit("tracing")][..], &ENGINES) {
        attach_to_site(Setup::Plain, engine, 10.0);
    }
}

#[test]
fn a_running_fpm_is_read_by_polls() {
    need!(fpm::is_installed());
    for &engine in sized(&[Plain][..], &ENGINES) {
        attach_to_site(Setup::PerfRefused(REFUSED), engine, 15.0);
    }
}
