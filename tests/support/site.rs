//! A real web server that is running already, with a client that keeps it busy.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use rustix::process::Signal;

use super::java::{DEBIAN, classes};
use super::{
    Folder, NOBODY, Profile, Running, SOURCES, assert_near, installed, program, satisfied, send,
    sized, wait_until,
};

const PYTHON: &str = "/usr/bin/python3";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server<'a> {
    Gunicorn,
    Puma,
    /// With a JDK's home, and flags.
    Java(&'a str, &'a [&'a str]),
}

pub const JAVA: Server = Server::Java(DEBIAN, &[]);

#[derive(Default)]
struct Load {
    served: AtomicU64,
    failed: AtomicU64,
    is_over: AtomicBool,
}

pub struct Site {
    pub folder: Folder,
    pub server: Running,
    load: Arc<Load>,
}

/// What makes a command an ordinary user's, with perf events denied as in Docker.
pub fn confined() -> Vec<String> {
    let user = Folder::as_ordinary_user(&[]).into_iter().map(String::from);
    [program("refuse_perf"), "1".into()].into_iter().chain(user).collect()
}

/// What puts a command into other namespaces, with temporary folders of its own and as another user.
pub fn in_container() -> Vec<String> {
    let script = "for it in /tmp /var/tmp /dev/shm; do mount -t tmpfs none $it; done
        mkdir -p $PWD; mount --no-canonicalize --bind . $PWD; cd $PWD; exec \"$@\"";
    let words = ["unshare", "-mpf", "--mount-proc", "sh", "-ec", script, "sh"];
    words.into_iter().chain(NOBODY).map(String::from).collect()
}

fn request(port: u16) -> Option<()> {
    let (mut stream, mut reply) = (TcpStream::connect(("127.0.0.1", port)).ok()?, String::new());
    stream.write_all(b"GET / HTTP/1.0\r\nHost: site\r\n\r\n").ok()?;
    stream.read_to_string(&mut reply).ok()?;
    (reply.contains(" 200 OK") && reply.ends_with("done")).then_some(())
}

impl Site {
    /// `prefix` goes before the server's command. `None` if a program is missing.
    pub fn start(server: Server, prefix: &[String]) -> Option<Self> {
        let folder = Folder::new();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        // An ordinary user may have no way to the sources.
        let copy = |path: &str| {
            folder.run(&["sh", "-c", &format!("cp -r {path} . && chmod -R a+rX *")]).success()
        };
        let command = match server {
            Server::Gunicorn => {
                let peers = format!("{SOURCES}/../target/python-peers");
                (satisfied(installed(PYTHON))
                    && satisfied(installed(&format!("{peers}/bin/gunicorn"))))
                .then_some(())?;
                copy(&format!(
                    "{peers}/lib/*/site-packages/gunicorn {SOURCES}/programs/python/busy_site.py"
                ));
                format!(
                    "{PYTHON} -B -m gunicorn -w2 -b 127.0.0.1:{port} --no-control-socket busy_site"
                )
            }
            Server::Puma => {
                satisfied(installed("puma")).then_some(())?;
                copy(&format!("{SOURCES}/programs/ruby/busy_site.ru"));
                format!("puma -e production -w2 -t4:4 -b tcp://127.0.0.1:{port} busy_site.ru")
            }
            Server::Java(home, flags) => {
                satisfied(installed(&format!("{home}/bin/java"))).then_some(())?;
                copy(&format!("{}/BusySite.class", classes()));
                format!("{home}/bin/java -cp . BusySite {port}")
                    .replace(" -cp", &[&[""], flags, &["-cp"]].concat().join(" "))
            }
        };
        folder.run(&["install", "-m666", "/dev/null", "requests"]).success();
        let server =
            folder.start(&[prefix, &Vec::from_iter(command.split(' ').map(String::from))].concat());
        wait_until("the server to answer", || request(port));
        let load = Arc::new(Load::default());
        let shared = load.clone();
        std::thread::spawn(move || {
            while !shared.is_over.load(Relaxed) {
                request(port).map_or(&shared.failed, |()| &shared.served).fetch_add(1, Relaxed);
            }
        });
        let site = Self { folder, server, load };
        site.assert_serves(30);
        Some(site)
    }

    /// Waits for this many more requests, and checks that none has ever failed.
    #[track_caller]
    pub fn assert_serves(&self, count: u64) {
        let (Load { served, failed, .. }, before) = (&*self.load, self.load.served.load(Relaxed));
        wait_until("more requests", || {
            (served.load(Relaxed) >= before + count || failed.load(Relaxed) > 0).then_some(())
        });
        assert_eq!(failed.load(Relaxed), 0, "{}", self.server.output());
    }

    /// For each request that has ended in a span of milliseconds since 1970: that time, and its parts' CPU time.
    fn requests(&self, span_ms: Range<f64>) -> Vec<Vec<f64>> {
        let log = String::from_utf8(self.folder.read("requests")).unwrap();
        let lines = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        let rows = lines
            .map(|line| Vec::from_iter(line.split(' ').map(|ns| ns.parse::<f64>().unwrap() / 1e6)));
        rows.filter(|row| span_ms.contains(&row[0])).collect()
    }

    /// Ends a recording that has begun, once the server has worked for some seconds, and checks it against
    /// the server's own figures. A crowded machine needs more samples, since they fall less evenly there.
    #[track_caller]
    pub fn assert_is_read_by(&self, recording: &Running) {
        let start_ms = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() * 1e3;
        let worked_ms =
            || self.requests(start_ms..f64::MAX).iter().map(|row| row[1] + row[2]).sum::<f64>();
        wait_until("the server to work", || (worked_ms() > sized(4000.0, 2000.0)).then_some(()));
        send(recording.pid(), Signal::INT);
        let run = recording.wait().success();
        assert!(!run.warned(), "{run:?}");
        let whole = self.folder.profile();
        let origin_ms = whole.figure_ms("unix_time_ns");
        let from = format!("{:.3}", (start_ms - origin_ms) / 1e3);
        let profile = Profile::filtered(
            &self.folder,
            "out.softstep",
            &["--state", "running", "--from", &from],
        );
        let rows = self.requests(start_ms..origin_ms + whole.figure_ms("duration_ns"));
        let running = |name: &str| profile.ms_where(|stack| has(stack, name));
        for (column, name) in [(1, "heavy"), (2, "light")] {
            let truth = rows.iter().map(|row| row[column]).sum();
            eprintln!("{name}: {} of {truth:.0} ms", running(name));
            assert_near(&format!("{}\n{name}", profile.overview()), running(name), truth, 15.0);
        }
        let is_impossible = |stack: &[String]| {
            let pairs = [["a", "y"], ["b", "x"], ["a", "b"], ["heavy", "light"]];
            pairs.iter().any(|pair| pair.iter().all(|name| has(stack, name)))
                || [["x", "a"], ["y", "b"]]
                    .iter()
                    .any(|[callee, caller]| has(stack, callee) && !has(stack, caller))
        };
        let (impossible, all) = (profile.ms_where(is_impossible), profile.ms_under(&[]));
        eprintln!("impossible: {impossible} of {all} ms");
        assert!(impossible < all / 100.0, "{}", profile.heaviest(is_impossible));
    }
}

/// Whether a stack has a function of this name, in any class.
pub fn has(stack: &[String], name: &str) -> bool {
    stack.iter().any(|frame| frame.rsplit(['.', '#']).next() == Some(name))
}

impl Drop for Site {
    fn drop(&mut self) {
        self.load.is_over.store(true, Relaxed);
    }
}
