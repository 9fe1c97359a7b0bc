//! PHP-FPM behind nginx, with the usual front controller, serving the programs in `programs/php`.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use rustix::process::{Pid, Signal, kill_process};
use softstep_testing::Requirement;

use super::{Folder, Running, installed, is_root, send, wait_until};

/// Debian's.
pub const FPM: &str = "/usr/sbin/php-fpm8.2";
const NGINX: &str = "/usr/sbin/nginx";
/// Where nginx passes requests for PHP, in the folder.
pub const SOCKET: &str = "php.sock";
pub const WORKERS: usize = 2;

pub fn is_installed() -> Requirement {
    installed(FPM).and(installed(NGINX))
}

/// A folder with a copy of the programs, which any user can read.
pub fn folder_with_programs() -> Folder {
    Folder::with_programs("php")
}

/// The two servers' configuration. The test runs [`Self::script`] in the folder, as it likes.
pub struct PhpSite {
    pub folder: Folder,
    pub port: u16,
}

impl PhpSite {
    /// `locations` are more `location` blocks for nginx. Any other path goes to `index.php`.
    pub fn new(locations: &str) -> Self {
        let folder = folder_with_programs();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let root = folder.path("").display().to_string();
        // Started by root, FPM's workers change their user, as nginx's do unasked.
        let user = if is_root().is_ok() { "user = nobody\ngroup = nogroup" } else { "" };
        let fpm = format!(
            "[global]\npid = {root}fpm.pid\nerror_log = {root}fpm.log\n\
             [site]\n{user}\nlisten = {root}{SOCKET}\nlisten.mode = 0666\n\
             pm = static\npm.max_children = {WORKERS}\n"
        );
        folder.write("fpm.conf", fpm);
        let kinds = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
        let temporaries = kinds.map(|kind| format!("{kind}_temp_path temporary;")).concat();
        let nginx = format!(
            "daemon off; pid nginx.pid; events {{}}
            http {{ access_log off; {temporaries} server {{
                listen 127.0.0.1:{port}; root {root};
                {locations}
                location / {{ try_files $uri /index.php$is_args$args; }}
                location = /index.php {{
                    include /etc/nginx/fastcgi.conf;
                    fastcgi_pass unix:{root}{SOCKET};
                }}
            }} }}"
        );
        folder.write("nginx.conf", nginx);
        Self { folder, port }
    }

    /// The command for FPM, which reads no `php.ini`, with more flags.
    pub fn fpm(flags: &str) -> String {
        format!("{FPM} -n -F -y fpm.conf {flags}")
    }

    /// For `sh -c`: runs nginx and these servers until [`Self::stop`].
    pub fn script(servers: &[&str]) -> String {
        let nginx = format!("{NGINX} -p \"$PWD\" -c nginx.conf -e stderr");
        let starts = servers.iter().copied().chain([&*nginx]);
        let starts = String::from_iter(starts.map(|it| format!("{it} & all=\"$all $!\"; ")));
        format!("umask 0; {starts} trap 'kill $all; wait; exit 0' TERM; echo pid $$; wait")
    }

    /// The body of a reply that has the status 200.
    pub fn get(&self, target: &str) -> Option<String> {
        let (mut stream, mut reply) =
            (TcpStream::connect(("127.0.0.1", self.port)).ok()?, String::new());
        stream.write_all(format!("GET {target} HTTP/1.0\r\nHost: site\r\n\r\n").as_bytes()).ok()?;
        stream.read_to_string(&mut reply).ok()?;
        let (head, body) = reply.split_once("\r\n\r\n")?;
        head.starts_with("HTTP/1.1 200").then(|| body.into())
    }

    #[track_caller]
    pub fn await_ready(&self) {
        wait_until("PHP to answer through nginx", || self.get("/ready"));
    }

    /// Ends the servers of a running script, and waits for whatever has started that.
    #[track_caller]
    pub fn stop(&self, running: &Running) -> super::Finished {
        send(running.program_pid(), Signal::TERM);
        running.wait().success()
    }
}

/// FPM leaves the test's process group. It removes this file when it ends.
impl Drop for PhpSite {
    fn drop(&mut self) {
        let text = fs::read_to_string(self.folder.path("fpm.pid")).unwrap_or_default();
        if let Some(master) = text.trim().parse().ok().and_then(Pid::from_raw) {
            let _ = kill_process(master, Signal::TERM);
        }
    }
}
