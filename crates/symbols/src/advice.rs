//! Saying what would give a binary's unnamed frames their names.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use crate::binary::{Absence, Binary};

/// Knows which package a file came from. The package manager is consulted only when asked.
#[derive(Default)]
pub(crate) struct Adviser {
    /// Each Debian package, with its paths, one a line.
    dpkg_lists: OnceLock<Vec<(String, String)>>,
}

impl Adviser {
    pub fn advise(
        &self,
        binary: &Binary,
        absence: Option<Absence>,
        server_problems: impl Iterator<Item = String>,
    ) -> String {
        let path = &binary.identity.path;
        let shown = path.display();
        let remedy = match absence {
            Some(Absence::Gone) => {
                return format!(
                    "{shown} was gone before all its names could be read: put it back, or its debug file in SOFTSTEP_DEBUG_DIRS."
                );
            }
            Some(Absence::Denied) => {
                return format!(
                    "{shown} could not be read for its names: record as a user who may read it."
                );
            }
            Some(Absence::Rebuilt) => {
                return format!(
                    "{shown} was rebuilt after it ran, so its names were not used: record again."
                );
            }
            None => self.install_command(path).map_or_else(
                || "build it with -g and do not strip it".to_owned(),
                |command| format!("install its debug symbols ({command})"),
            ),
        };
        let servers = String::from_iter(server_problems.map(|problem| format!("; {problem}")));
        format!("{shown} is stripped: to name its functions, {remedy}{servers}.")
    }

    fn install_command(&self, path: &Path) -> Option<String> {
        let path = path.canonicalize().ok()?;
        let packaged = ["/usr", "/lib", "/lib64", "/bin", "/sbin", "/opt"];
        if !packaged.iter().any(|top| path.starts_with(top)) || path.starts_with("/usr/local") {
            return None;
        }
        match self.debian_package(path.to_str()?) {
            Some(package) => Some(format!("apt install {}", debian_debug_package(package))),
            None => Some(format!("dnf debuginfo-install {}", rpm_package(&path)?)),
        }
    }

    fn debian_package(&self, path: &str) -> Option<&str> {
        // With /usr merged, a package may still list its files under /lib or /bin.
        let lines =
            [path, path.strip_prefix("/usr").unwrap_or(path)].map(|path| format!("\n{path}\n"));
        let lists = self.dpkg_lists.get_or_init(read_dpkg_lists);
        let (package, _) =
            lists.iter().find(|(_, list)| lines.iter().any(|line| list.contains(line)))?;
        Some(package)
    }
}

fn read_dpkg_lists() -> Vec<(String, String)> {
    let entries = fs::read_dir("/var/lib/dpkg/info").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let package = name.strip_suffix(".list")?.split(':').next()?;
            Some((package.to_owned(), fs::read_to_string(entry.path()).ok()?))
        })
        .collect()
}

/// Most packages have an automatic `-dbgsym` twin; a few keep an older `-dbg` package instead.
fn debian_debug_package(package: &str) -> String {
    let parts: Vec<&str> = package.split('-').collect();
    match parts[..] {
        ["libc6"] | ["libc", "bin"] => "libc6-dbg".to_owned(),
        ["openjdk", version, "jre" | "jdk", ..] => format!("openjdk-{version}-dbg"),
        [python, ..] if python.starts_with("python3.") || python.starts_with("libpython3.") => {
            format!("{python}-dbg")
        }
        _ => format!("{package}-dbgsym"),
    }
}

fn rpm_package(path: &Path) -> Option<String> {
    let output = Command::new("/usr/bin/rpm")
        .args(["--query", "--queryformat", "%{NAME}\n", "--file"])
        .arg(path)
        .stdin(Stdio::null())
        .output()
        .ok()
        .filter(|output| output.status.success())?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_packages_follow_debian_s_names() {
        for (package, debug) in [
            ("libc6", "libc6-dbg"),
            ("python3.11-minimal", "python3.11-dbg"),
            ("libpython3.11-stdlib", "libpython3.11-dbg"),
            ("openjdk-17-jre-headless", "openjdk-17-dbg"),
            ("redis-tools", "redis-tools-dbgsym"),
        ] {
            assert_eq!(debian_debug_package(package), debug);
        }
    }
}
