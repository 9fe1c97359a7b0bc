//! Servers, compilers and runtimes as they come from Debian.

use std::fs;
use std::net::{TcpListener, TcpStream};

use rustix::process::Signal;

use crate::support::*;

const CLOCKS: [Setup; 2] = [Setup::Plain, Setup::Clock("timer")];

#[test]
fn nginx_with_unprivileged_workers_under_load() {
    need!(is_root(), installed("nginx"), installed("wrk"));
    for setup in CLOCKS {
        let folder = Folder::new();
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let temporaries = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temporary;"))
            .concat();
        folder.write("index.html", (0..3000).map(|n| format!("{} ", n * n)).collect::<String>());
        folder.write(
            "nginx.conf",
            format!(
                "daemon off; user nobody nogroup; worker_processes 2; pid nginx.pid; events {{}}
                 http {{ access_log off; gzip on; {temporaries} server {{ listen {address}; root .; }} }}"
            ),
        );
        let prefix = folder.path("");
        let command = ["nginx", "-p", prefix.to_str().unwrap(), "-c", "nginx.conf", "-e", "stderr"];
        let recording = folder.start_recording(setup, &[], &command);
        wait_until("nginx to listen", || TcpStream::connect(address).ok());
        for header in ["Accept-Encoding: gzip", "Accept-Encoding: identity"] {
            let load = folder
                .run(&["wrk", "-t1", "-c16", "-d3s", "-H", header, &format!("http://{address}/")])
                .success()
                .stdout;
            assert!(!load.contains("Non-2xx"), "{load}");
        }
        let master = fs::read_to_string(folder.path("nginx.pid")).unwrap();
        send(master.trim().parse().unwrap(), Signal::QUIT);
        recording.wait().success();

        let profile = folder.profile();
        assert_eq!(profile.processes().len(), 3);
        assert!(profile.ms_under(&["main", "ngx_spawn_process", "deflate"]) > 0.0);
        profile.assert_covers_cpu_time();
        profile.assert_stacks_are_whole();
    }
}

#[test]
fn redis_saving_in_the_background() {
    need!(installed("redis-server"), installed("redis-cli"));
    for setup in CLOCKS {
        let folder = Folder::new();
        let command = "redis-server --port 0 --unixsocket socket --enable-debug-command yes";
        let recording = folder.start_recording(setup, &[], &command.split(' ').collect::<Vec<_>>());
        let ask =
            |words: &[&str]| folder.run(&[&["redis-cli", "-s", "socket"], words].concat()).stdout;
        wait_until("redis to listen", || ask(&["ping"]).contains("PONG").then_some(()));
        ask(&["debug", "populate", "1000000"]);
        ask(&["bgsave"]);
        folder.await_file("dump.rdb");
        wait_until("its end", || ask(&["info"]).contains("rdb_bgsave_in_progress:0").then_some(()));
        ask(&["shutdown", "nosave"]);
        recording.wait().success();

        let profile = folder.profile();
        assert!(profile.ms_under(&["main", "rdbSaveBackground", "rdbSaveRio"]) > 50.0);
        profile.assert_covers_cpu_time();
        profile.assert_stacks_are_whole();
    }
}

#[test]
fn a_cargo_build() {
    for setup in CLOCKS {
        let folder = Folder::new();
        let package = "[package]\nname = 'app'\nedition = '2021'\n[[bin]]\nname = 'app'\npath = 'main.rs'\n[workspace]";
        let sort = |n| {
            format!(
                "let mut v: Vec<_> = std::env::args().map(|a| (a, [0u8; {n}])).collect(); v.sort(); dbg!(v);"
            )
        };
        folder.write("Cargo.toml", package);
        // Enough to outweigh the loading of the compiler, when no clock runs.
        folder
            .write("main.rs", format!("fn main() {{ {} }}", (0..16).map(sort).collect::<String>()));
        let profile = folder.profile_of(
            setup,
            &["cargo", "build", "--release", "--offline", "--target-dir", "target"],
        );
        let rustc_ms = profile
            .ms_where(|stack| stack.iter().any(|frame| frame.starts_with("rustc_interface::")));
        assert!(rustc_ms > 0.0);
        profile.assert_covers_cpu_time();
        profile.assert_stacks_are_whole();
    }
}

#[test]
fn a_dynamic_musl_program() {
    need!(installed("musl-gcc"));
    let work = program_with("work", "musl-gcc");
    for setup in CLOCKS {
        let command =
            [&work, "alpha:400", "thread:400", "fork", "clearenv", "exec", &work, "beta:400"];
        let profile = Folder::new().profile_of(setup, &command);
        for path in [&["main", "alpha"][..], &["in_named_thread"], &["main", "beta"]] {
            profile.assert_ms(path, 400.0);
        }
    }
}

#[test]
fn go_with_cgo() {
    need!(installed("go"));
    let folder = Folder::new();
    folder.run(&["go", "build", "-o", "app", &format!("{SOURCES}/programs/cgo.go")]).success();
    for setup in CLOCKS {
        let profile = folder.profile_of(setup, &["./app"]);
        profile.assert_ms(&["in_c"], 400.0);
        assert!(profile.ms_under(&["main.inGo"]) > 0.0);
        profile.assert_covers_cpu_time();
    }
}

fn check_allocator(name: &str) {
    let library = format!("/usr/lib/x86_64-linux-gnu/{name}");
    need!(installed(&library));
    let (preload, work) = (format!("LD_PRELOAD={library}"), program("work"));
    let check = format!("system:grep -q {name} /proc/$PPID/maps");
    let command = [&work, &check, "thread:400", "fork", "exec", &work, &check, "beta:400"];
    let (preloading, recording) = (["env", &preload], [SOFTSTEP, "record", "--"]);
    for words in [[&preloading[..], &recording, &command], [&recording, &preloading, &command]] {
        let folder = Folder::new();
        folder.run(&words.concat()).success();
        let profile = folder.profile();
        profile.assert_ms(&["in_named_thread"], 400.0);
        profile.assert_ms(&["main", "beta"], 400.0);
    }
}

#[test]
fn jemalloc_preloaded_inside_or_outside() {
    check_allocator("libjemalloc.so.2");
}

#[test]
fn tcmalloc_preloaded_inside_or_outside() {
    check_allocator("libtcmalloc_minimal.so.4");
}
