//! Programs with a planted cause, which the summary must name in its first lines.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use serde_json::Value;

use crate::support::java::{jdk, jdks};
use crate::support::*;

const FIRST_LINES: usize = 12;
const WALL: &[&str] = &["--mode", "wall"];

fn python() -> String {
    format!("{SOURCES}/../target/python-peers/bin/python")
}

/// A folder with one of the programs in it.
struct Program {
    folder: Folder,
    name: &'static str,
}

impl Program {
    fn new(name: &'static str) -> Self {
        let folder = Folder::new();
        folder.write(name, fs::read(format!("{SOURCES}/programs/causes/{name}")).unwrap());
        Self { folder, name }
    }

    /// `FUNCTION (FILE:LINE)` for the line that ends with this comment.
    fn place(&self, function: &str, comment: &str) -> String {
        let source = String::from_utf8(self.folder.read(self.name)).unwrap();
        let index = source.lines().position(|line| line.ends_with(comment)).unwrap();
        format!("{function} ({}:{})", self.name, index + 1)
    }

    /// Checks that the first row under a heading has these words, and that hiding frames has changed
    /// no total.
    #[track_caller]
    fn assert_leads_with(&self, run: &Finished, heading: &str, words: &str) {
        let summary = run.stderr.lines().skip_while(|line| !line.starts_with("softstep: recorded"));
        let section = summary.take(FIRST_LINES).skip_while(|line| !line.starts_with(heading));
        // How long threads wait for a CPU depends on what else the machine is doing.
        let mut section = section.filter(|row| !row.contains("waiting for a CPU"));
        assert!(section.nth(1).is_some_and(|row| row.contains(words)), "{words}\n{}", run.stderr);

        let [shown, all] = ["program", "all"].map(|frames| {
            let report = self.report(&["--by", "function", "--frames", frames]);
            let rows = report["functions"].as_array().unwrap();
            let sum: u64 = rows.iter().map(|row| row["self"].as_u64().unwrap()).sum();
            assert_eq!(report["total"], sum);
            let is_own =
                |row: &&Value| row["file"].as_str().is_some_and(|it| it.ends_with(self.name));
            let own = rows.iter().filter(is_own).map(|row| row["total"].as_u64());
            let mut totals = Vec::from_iter(own);
            totals.sort();
            (sum, totals)
        });
        assert_eq!(shown, all);
    }

    fn report(&self, flags: &[&str]) -> Value {
        let report = self.folder.softstep(&[&["report", "--json"], flags].concat()).success();
        serde_json::from_str(&report.stdout).unwrap()
    }
}

/// The port of a peer that takes 150 ms over each of so many connections.
fn slow_peer(connections: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for _connection in listener.incoming().take(connections) {
            thread::sleep(Duration::from_millis(150));
        }
    });
    port.to_string()
}

/// Asks a server for one page so many times, and then has it quit.
fn request(server: &Running, port: &str, page: &str, times: usize) -> Finished {
    for page in [vec![page; times], vec!["quit"]].concat() {
        let mut stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        let request = format!("GET /{page}?word=article+numbr+17+in+color+3 HTTP/1.0\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        assert!(answer.contains(" 200 OK"), "{answer}");
    }
    server.wait().success()
}

#[test]
fn in_a_pandas_script_it_is_the_line_with_apply() {
    need!(installed(&python()));
    let script = Program::new("orders.py");
    let run = script.folder.record(&[], &[&python(), script.name]).success();
    let place = script.place("add_totals", "# the cause");
    script.assert_leads_with(&run, "Your", &format!("{place}, mostly in DataFrame.apply"));
    assert!(run.stderr.contains(&format!("{place} > DataFrame.apply")), "{}", run.stderr);
    assert!(!run.stderr.contains("_Py") && !run.stderr.contains("python3.11+"), "{}", run.stderr);
    let tree = script.folder.softstep(&["report", "--tree"]).success().stdout;
    assert!(tree.lines().nth(4).unwrap().contains("<module>"), "{tree}");
}

#[test]
fn in_a_fastapi_service_it_is_the_search_or_the_slow_peer() {
    need!(installed(&python()));
    let service = Program::new("shop.py");
    let serve = |flags, page, times| {
        let command = [&python(), service.name, &slow_peer(times)];
        let server = service.folder.start_recording(Setup::Plain, flags, &command);
        request(&server, &server.await_line("port "), page, times)
    };
    let place = service.place("suggest", "# the cause of the work");
    service.assert_leads_with(&serve(&[], "search", 20), "Your", &place);
    let place = service.place("ask_warehouse", "# the cause of the wait");
    let words = format!("waiting for a peer in {place}: thread AnyIO worker thread");
    service.assert_leads_with(&serve(WALL, "stock", 20), "What", &words);
}

#[test]
fn in_a_rack_application_it_is_the_search_or_the_slow_peer() {
    need!(installed("puma"));
    let application = Program::new("shop.ru");
    let serve = |flags, page, times| {
        let peer = format!("WAREHOUSE={}", slow_peer(times));
        let command = ["env", &peer, "puma", "-t", "4:4", "-b", "tcp://127.0.0.1:0", "shop.ru"];
        let server = application.folder.start_recording(Setup::Plain, flags, &command);
        request(&server, &server.await_line("* Listening on http://127.0.0.1:"), page, times)
    };
    let place = application.place("Shop#suggest", "# the cause of the work");
    application.assert_leads_with(&serve(&[], "search", 8), "Your", &place);
    let place = application.place("Shop#ask_warehouse", "# the cause of the wait");
    let words = format!("waiting for a peer in {place}");
    application.assert_leads_with(&serve(WALL, "stock", 12), "What", &words);
}

#[test]
fn in_a_java_program_it_is_the_contended_lock() {
    let Some(home) = jdk(17) else { return };
    let bank = Program::new("Bank.java");
    bank.folder
        .run(&[&format!("{home}/bin/javac"), "--release", "8", "-d", ".", bank.name])
        .success();
    let homes = sized(vec![home], jdks());
    for (home, (kind, method)) in homes.iter().flat_map(|home| {
        [("monitor", "transferWithMonitor"), ("lock", "transferWithLock")].map(|case| (home, case))
    }) {
        let java = [&format!("{home}/bin/java"), "org.example.bank.Bank", kind];
        let run = bank.folder.record(WALL, &java).success();
        let place = bank.place(method, &format!("// the cause with a {kind}"));
        let words = format!("a lock in org.example.bank.Bank.{place}");
        bank.assert_leads_with(&run, "What", &words);
        assert!(run.stderr.contains(" threads pool-2-thread-*"), "{}", run.stderr);

        let groups = bank.report(&[])["thread_groups"].as_array().unwrap().clone();
        assert!(groups[0]["names"][0].as_str().unwrap().starts_with("pool-2-"), "{groups:?}");
        let last = groups.last().unwrap();
        assert!(last["kind"] == "housekeeping" && last["names"].to_string().contains("Finalizer"));
    }
}

#[test]
fn in_a_cpp_program_it_is_the_line_that_calls_the_standard_library() {
    let program = Program::new("index.cpp");
    program
        .folder
        .run(&["g++", "-O2", "-g", "-Wall", "-Werror", "-o", "index", program.name])
        .success();
    let run = program.folder.record(&[], &["./index"]).success();
    let place = program.place("search::Index::distinct", "// the cause");
    program.assert_leads_with(&run, "Your", &format!("{place}, mostly in std::map<…>::operator[]"));
}

#[test]
fn in_a_build_it_is_the_compiler_with_its_file() {
    let build = Program::new("index.cpp");
    let rule = "%.o: %.cpp\n\tg++ -O2 -Wall -DNDEBUG -MD -c $< -o $@\n";
    build.folder.write("Makefile", format!("all: a.o index.o b.o\n{rule}"));
    ["a.cpp", "b.cpp"].iter().for_each(|name| build.folder.write(name, "int f() { return 1; }\n"));
    let run = build.folder.record(&[], &["make", "-j2"]).success();
    build.assert_leads_with(&run, "Programs: cc1plus", "  cc1plus index.cpp");
    let rows = &build.report(&["--by", "process", "--process", "index.cpp"])["processes"];
    assert_eq!(rows[0]["name"], "cc1plus");
    assert!(!rows.to_string().contains("a.cpp"), "{rows}");
}
