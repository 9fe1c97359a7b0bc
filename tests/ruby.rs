//! Ruby: frames under `record`, the GVL, stackprof's interface and its dumps, and Puma.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::ExitStatusExt;

use crate::support::*;

const SYSTEM: &str = "/usr/bin/ruby";

/// The machine's Ruby, and the newest with its JIT compiler; at full size, each both ways.
pub fn for_each_ruby(test: impl Fn(&[&str])) {
    for name in sized(&["system", "newest"][..], &["system", "3.2", "3.3", "3.4", "newest"]) {
        let path = match *name {
            "system" => SYSTEM.to_owned(),
            _ => format!("{SOURCES}/../target/ruby-{name}/bin/ruby"),
        };
        for flag in ["--disable=yjit", "--yjit"] {
            let is_usual = (flag == "--yjit") == (*name == "newest");
            // One that was built without the compiler warns of the flag.
            let takes_flag = || Folder::new().run(&[&path, flag, "-e", ""]).stderr.is_empty();
            let is_wanted = is_usual || full_size();
            if is_wanted && satisfied(installed(&path)) && (is_usual || takes_flag()) {
                eprintln!("{name} {flag}");
                test(&[&path, flag]);
            }
        }
    }
}

fn script(name: &str) -> String {
    format!("{SOURCES}/programs/ruby/{name}")
}

fn stackprof(folder: &Folder, arguments: &[&str]) -> String {
    folder.run(&[&["stackprof"], arguments].concat()).success().stdout
}

#[test]
fn known_cpu_time_has_its_names_through_threads_forks_collections_and_a_kill() {
    for_each_ruby(|ruby| {
        let folder = Folder::new();
        let finished = folder.record(&[], &[ruby, &[&script("tree.rb")]].concat());
        assert_eq!(finished.status.signal(), Some(9), "{}", finished.stderr);
        let profile = folder.profile();
        for name in ["Shop.in_parent", "Shop#in_thread", "Shop.in_fiber", "Object#in_worker"] {
            profile.assert_ms(&[name, "Object#burn"], 300.0);
        }
        profile.assert_ms(&["<main>", "Object#removed_first"], 300.0);
        profile.assert_ms(&["<main>", "Object#removed_second"], 300.0);
        profile.assert_ms(&["Object#compress"], 600.0);
        assert!(profile.ms_under(&["Object#compress", "Zlib::Deflate.deflate", "deflate"]) > 450.0);
        profile.assert_ms(&["Object#collect", "(garbage collection)"], 600.0);
        assert!(
            profile.ms_under(&["<main>", "[frames left out]", "Shop.deep", "Object#burn"]) > 50.0
        );
        assert!(profile.ms_under(&["<main>", "Process.kill"]) > 0.0);
        let is_unnamed = |stack: &[String]| stack.contains(&"[unnamed runtime function]".into());
        assert_eq!(profile.ms_where(is_unnamed), 0.0, "{}", profile.heaviest(is_unnamed));

        folder.softstep(&["export", "--format", "stackprof", "-o", "all.dump"]).success();
        let find = "p Marshal.load(File.binread('all.dump'))[:frames].values\
                    .find { _1[:name] == 'Object#removed_first' }.then { [_1[:file], _1[:line], *_1[:lines].keys] }";
        assert_eq!(
            folder.run(&[ruby[0], "-e", find]).success().stdout,
            "[\"removed_first.rb\", 7, 7]\n"
        );
    });
}

#[test]
fn a_fiber_lies_under_its_resumer_and_a_guess_is_marked() {
    let routines = program_with("wrong_rules", "gcc -shared -fPIC");
    for_each_ruby(|ruby| {
        let (folder, script) = (Folder::new(), script("fibers.rb"));
        // Later versions do not come with Fiddle.
        let libraries = if ruby[0] == SYSTEM { &[routines.as_str()][..] } else { &[] };
        let profile = folder.profile_of(Setup::Plain, &[ruby, &[&script], libraries].concat());
        let resumed = ["Object#resumer", "Fiber#resume", "Object#in_nested", "Object#in_resumed"];
        profile.assert_ms(&[&["<main>"], &resumed[..]].concat(), 200.0);
        profile.assert_ms(&["<main>", "Object#taker", "Object#in_enumerator"], 200.0);
        profile.assert_ms(&["Object#in_transferred"], 200.0);
        assert_eq!(profile.ms_under(&["_start", "Object#in_transferred"]), 0.0);
        let marked = |name: &str| {
            profile.ms_where(|stack| stack[0].starts_with('[') && stack.contains(&name.into()))
        };
        assert!(marked("Object#burn") < 10.0, "{:?}", profile.stacks);
        folder.overrun().assert_ms(
            "the routine",
            marked("has_no_rules"),
            200.0 * libraries.len() as f64,
            15.0,
        );
    });
}

#[test]
fn an_ordinary_user_without_perf_events_gets_ruby_frames_too() {
    need!(installed(SYSTEM));
    let folder = Folder::new();
    folder.write("work.rb", std::fs::read(script("work.rb")).unwrap());
    let command = [SYSTEM, "-r./work", "-e", "burn(600)"];
    folder
        .profile_of(Setup::OrdinaryRefused(1), &command)
        .assert_ms(&["<main>", "Object#burn"], 600.0);
}

#[test]
fn sleepers_have_ruby_stacks_and_only_those_that_want_the_gvl_wait_for_it() {
    for_each_ruby(|ruby| {
        let folder = Folder::new();
        let finished = folder.record(&["--mode", "wall"], &[ruby, &[&script("waits.rb")]].concat());
        let truth = |name: &str| -> f64 {
            let line = finished.stdout.lines().find_map(|line| line.strip_prefix(name));
            line.unwrap_or_else(|| panic!("{finished:?}")).trim().parse().unwrap()
        };
        let all = folder.profile();
        for name in ["in_sleep", "in_queue", "in_read", "in_turns"] {
            all.assert_ms(&["Object#timed", &format!("Object#{name}")], truth(name));
        }
        assert!(all.ms_under(&["Object#forever", "Kernel#sleep"]) > 0.9 * truth("in_turns"));
        let waiting = Profile::filtered(&folder, "out.softstep", &["--state", "interpreter-lock"]);
        assert!(waiting.ms_under(&["Object#in_turns"]) > 0.3 * truth("in_turns"));
        let woken = waiting.ms_under(&["Object#in_queue"]);
        assert!((50.0..truth("kept") + 50.0).contains(&woken), "{woken}");
        for name in ["Object#in_read", "Object#forever"] {
            assert!(waiting.ms_under(&[name]) < 0.1 * truth("in_read"), "{name}");
        }
    });
}

#[test]
fn one_threads_wall_time_is_its_own_beside_a_hog_and_stackprof_reads_the_dump() {
    need!(installed("stackprof"));
    let library = library("stackprof");
    for_each_ruby(|ruby| {
        let folder = Folder::new();
        let finished =
            folder.run(&[ruby, &["-I", &library, &script("beside_hog.rb")]].concat()).success();
        eprint!("{}", finished.stdout);
        assert!(
            stackprof(&folder, &["wall.dump", "--text"]).contains("%)     (waiting for the GVL)")
        );
        let method = stackprof(&folder, &["wall.dump", "--method", "Object#request"]);
        assert!(method.contains("callers:") && method.contains("| def request"), "{method}");
        assert!(stackprof(&folder, &["wall.dump", "--d3-flamegraph"]).contains("Object#burn : "));
        let waiting = Profile::filtered(&folder, "wall.dump", &["--state", "interpreter-lock"]);
        assert!(waiting.ms_under(&["Object#request", "Object#burn"]) > 100.0);
    });
}

#[test]
fn the_interface_is_stackprofs_by_itself_and_under_record() {
    let (library, interface) = (library("stackprof"), script("interface.rb"));
    for_each_ruby(|ruby| {
        let (folder, command) =
            (Folder::new(), [ruby, &["-w", "-I", &library, &interface]].concat());
        if ruby[1] == "--yjit" {
            folder.profile_of(Setup::Plain, &command).assert_ms(&["Object#second"], 600.0);
        } else {
            assert_eq!(folder.run(&command).success().stderr, "");
        }
        Profile::read(&folder, "flat.dump").assert_ms(&["Object#burn"], 400.0);
    });
}

#[test]
fn the_real_gems_dumps_are_read_and_exported_again() {
    need!(installed("stackprof"));
    let (folder, work) = (Folder::new(), script("work.rb"));
    let program = "StackProf.run(mode: :wall, raw: true, out: 'real.dump') { burn(200) }";
    folder.run(&[SYSTEM, "-rstackprof", "-r", &work, "-e", program]).success();
    folder.write("real.json", stackprof(&folder, &["real.dump", "--json"]));
    folder
        .softstep(&["export", "real.dump", "--format", "stackprof", "-o", "again.dump"])
        .success();
    let theirs =
        Profile::of_folded(&folder, &stackprof(&folder, &["real.dump", "--stackcollapse"]));
    for file in ["real.dump", "real.json", "again.dump"] {
        let ours = Profile::read(&folder, file);
        assert_eq!(
            ours.ms_under(&["<main>", "Object#burn"]),
            theirs.ms_under(&["Object#burn"]),
            "{file}"
        );
    }
    // Its shares are of a total that counts samples with no stack too.
    let own_time = |file| {
        let table = stackprof(&folder, &[file, "--limit", "1"]);
        let row = table.lines().last().unwrap().split_whitespace();
        Vec::from_iter(row.filter(|word| !word.contains(['(', ')'])).map(str::to_owned))
    };
    assert_eq!(own_time("again.dump"), own_time("real.dump"));

    folder.write("cut.dump", &folder.read("real.dump")[..100]);
    assert!(
        folder.softstep(&["report", "cut.dump"]).stderr.contains("stackprof dump: it is cut short")
    );
}

#[test]
fn the_gem_is_built_installed_and_needs_nothing_else() {
    need!(installed("gem"));
    let folder = Folder::new();
    folder.run(&["cp", "-r", &format!("{SOURCES}/../bindings/ruby"), "source"]).success();
    let build = ["gem", "build", "-C", "source", "softstep.gemspec", "-o", "built.gem"];
    folder.run(&[&["env", &format!("SOFTSTEP={SOFTSTEP}")], &build[..]].concat()).success();
    folder
        .run(&["gem", "install", "--local", "--no-document", "-i", "gems", "source/built.gem"])
        .success();
    let program = "gem 'softstep'; require 'stackprof'; Softstep.label(:a, 1) { \
                   p total(StackProf.run(mode: :cpu) { burn(300) }, 'Object#burn') }";
    let found =
        folder.run(&["env", "GEM_HOME=gems", SYSTEM, "-r", &script("work.rb"), "-e", program]);
    folder.overrun().assert_ms(
        "samples",
        found.success().stdout.trim().parse().unwrap(),
        300.0,
        10.0,
    );
}

#[test]
fn a_clustered_puma_under_load_gives_each_request_its_own_profile() {
    need!(installed("puma"), installed("wrk"));
    let (folder, library) = (Folder::new(), library("stackprof"));
    let puma = [
        "puma",
        "-I",
        &library,
        "-w",
        "2",
        "-t",
        "4:4",
        "--preload",
        "-b",
        "tcp://127.0.0.1:0",
        &script("server.ru"),
    ];
    let server = folder.start_recording(
        Setup::Plain,
        &[],
        &[&["env", "RACK_ENV=production"], &puma[..]].concat(),
    );
    let output = || server.await_line("[");
    let master: u32 = output().split_once(']').unwrap().0.parse().unwrap();
    let port = server.await_line(&format!("[{master}] * Listening on http://127.0.0.1:"));
    let workers = [0, 1].map(|index| {
        let line = server.await_line(&format!("[{master}] - Worker {index} (PID: "));
        line.split_once(')').unwrap().0.to_owned()
    });
    let load = folder.start(&[
        "wrk",
        "-t1",
        "-c4",
        "-d3",
        "--timeout",
        "60",
        "-H",
        "Connection: close",
        &format!("http://127.0.0.1:{port}/"),
    ]);
    let requests = [("cart/17", "cart", "checkout"), ("checkout", "checkout", "cart")].map(
        |(path, own, other)| {
            let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
            write!(stream, "GET /{path}?profile HTTP/1.0\r\n\r\n").unwrap();
            (stream, format!("Pages.{own}"), format!("Pages.{other}"))
        },
    );
    for (mut stream, own, other) in requests {
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        let file = answer.lines().find_map(|line| line.strip_prefix("x-softstep-profile: "));
        let profile = Profile::read(&folder, &format!("profiles/{}", file.expect(&answer)));
        let times = answer.lines().last().unwrap().split_once(' ').unwrap();
        let [inside_ms, outside_ms] = [times.0, times.1].map(|ms| ms.parse::<f64>().unwrap());
        let (what, most_ms) = (profile.overview(), outside_ms + profile.overrun.ms);
        assert_between(&what, profile.ms_under(&[&own]), inside_ms..=most_ms, 10.0);
        assert_eq!(profile.ms_under(&[&other]) + profile.ms_under(&["Pages.busy"]), 0.0);
    }
    let load = load.wait().success().stdout;
    assert!(
        load.contains("requests in") && !load.contains("Non-2xx") && !load.contains("errors"),
        "{load}"
    );
    send(master, rustix::process::Signal::INT);
    server.wait().success();

    for worker in workers {
        let profile = Profile::filtered(&folder, "out.softstep", &["--process", &worker]);
        assert!(profile.ms_under(&["Object#burn"]) > 0.0, "{worker}");
    }
    let labelled = Profile::filtered(&folder, "out.softstep", &["--label", "route=GET /cart/:id"]);
    labelled.assert_ms(&["Pages.cart", "Object#burn"], 200.0);
}

#[test]
fn short_threads_short_scripts_and_constant_compaction_crash_nothing() {
    let (library, stress) = (library("stackprof"), script("stress.rb"));
    for_each_ruby(|ruby| {
        let folder = Folder::new();
        let command =
            [ruby, &["-I", &library, &stress], &sized(["300", "1"], ["10000", "10"])].concat();
        folder.record(&["--rate", "5000"], &command).success();
        for index in 0..sized(4, 500) {
            let mode = ["wall", "cpu", "object"][index % 3];
            let ending =
                ["", "exit", "Thread.new { loop { [] } }; sleep 0.001", "exit!(0)"][index % 4];
            let program = format!(
                "StackProf.start(mode: :{mode}, interval: 100); 9999.times.map(&:to_s); {ending}"
            );
            let words = [
                &["env", "TMPDIR=."],
                ruby,
                &["--disable-gems", "-I", &library, "-rstackprof", "-e", &program],
            ];
            assert_eq!(folder.run(&words.concat()).success().stderr, "");
        }
    });
}
