//! Which right is missing to look at a process, and how to get it where softstep runs.

use std::path::Path;

use crate::procfs;

const CAP_SYS_PTRACE: u32 = 19;

/// What softstep runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Surroundings {
    Host,
    Docker,
    Kubernetes,
}

impl Surroundings {
    fn find() -> Self {
        let any = |paths: &[&str]| paths.iter().any(|path| Path::new(path).exists());
        if std::env::var_os("KUBERNETES_SERVICE_HOST").is_some()
            || any(&["/var/run/secrets/kubernetes.io"])
        {
            Self::Kubernetes
        } else if any(&["/.dockerenv", "/run/.containerenv"]) {
            Self::Docker
        } else {
            Self::Host
        }
    }
}

/// All that decides whether one process may read another.
struct Facts {
    pid: u32,
    surroundings: Surroundings,
    has_capability: bool,
    is_same_user: bool,
    /// 0 where there is no Yama.
    ptrace_scope: i64,
}

impl Facts {
    fn of(pid: u32) -> Self {
        let ids = |task: &str| ["Uid", "Gid"].map(|key| procfs::status_line(task, key));
        let capabilities = procfs::status_line("self", "CapEff");
        let capabilities = capabilities.and_then(|text| u64::from_str_radix(&text, 16).ok());
        Self {
            pid,
            surroundings: Surroundings::find(),
            has_capability: capabilities.is_some_and(|set| set >> CAP_SYS_PTRACE & 1 == 1),
            is_same_user: ids("self") == ids(&pid.to_string()),
            ptrace_scope: procfs::setting("kernel/yama/ptrace_scope").unwrap_or(0),
        }
    }

    fn how_to_get_capability(&self) -> String {
        match self.surroundings {
            Surroundings::Host => format!(
                "run softstep as root: `sudo softstep ... --pid {}`; in Docker add `--cap-add SYS_PTRACE`, \
                 and in Kubernetes use `kubectl debug --profile=general`",
                self.pid
            ),
            Surroundings::Docker => {
                "run softstep as root with CAP_SYS_PTRACE: `docker exec --privileged \
                 --user root CONTAINER softstep ...`, or `docker run --cap-add SYS_PTRACE --pid \
                 container:CONTAINER IMAGE softstep ...`"
                    .into()
            }
            Surroundings::Kubernetes => {
                "run softstep as root with CAP_SYS_PTRACE: `kubectl debug -it POD \
                 --target CONTAINER --profile=general --image IMAGE`, or put SYS_PTRACE in \
                 securityContext.capabilities.add"
                    .into()
            }
        }
    }

    fn explain(&self) -> String {
        let remedy = self.how_to_get_capability();
        match (self.ptrace_scope, self.has_capability, self.is_same_user) {
            (3.., ..) => "kernel.yama.ptrace_scope is 3, which forbids it to all until the machine restarts; \
                 start the program under `softstep record`"
                .into(),
            (_, true, _) => format!("a security policy forbids it, or it is outside this user namespace; {}", match self.surroundings {
                Surroundings::Host => "see the audit log of AppArmor or SELinux",
                Surroundings::Docker => "run softstep on the host, or with `--security-opt apparmor=unconfined`",
                Surroundings::Kubernetes => "use `kubectl debug --profile=sysadmin`",
            }),
            (_, false, false) => format!("it is another user's; {remedy}"),
            (scope @ 1.., false, true) => format!(
                "kernel.yama.ptrace_scope is {scope}; run `sysctl kernel.yama.ptrace_scope=0` as root on the \
                 host, or {remedy}"
            ),
            (_, false, true) => format!("it has changed its privileges, or is not dumpable; {remedy}"),
        }
    }
}

/// Why a process may not be read, and the remedy.
pub fn why_denied(pid: u32) -> String {
    Facts::of(pid).explain()
}

/// The same for an id that no process has.
pub fn why_missing() -> &'static str {
    match Surroundings::find() {
        Surroundings::Host => "no such process is running; check its id with `ps`",
        Surroundings::Docker => {
            "no such process is running here; check its id with `ps`, and to see another \
             container's run with `--pid container:NAME`"
        }
        Surroundings::Kubernetes => {
            "no such process is running here; check its id with `ps`, and to see \
             another container's use `kubectl debug --target CONTAINER`"
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Surroundings::*;
    use super::*;

    #[test]
    fn the_remedy_is_for_the_right_that_is_missing_and_the_place() {
        for (surroundings, has_capability, is_same_user, ptrace_scope, cause, remedy) in [
            (Host, false, false, 1, "another user's", "sudo softstep ... --pid 7"),
            (Host, false, true, 1, "ptrace_scope is 1", "sysctl kernel.yama.ptrace_scope=0"),
            (Host, true, true, 3, "ptrace_scope is 3", "under `softstep record`"),
            (Docker, false, true, 2, "ptrace_scope is 2", "--cap-add SYS_PTRACE"),
            (Docker, false, true, 0, "not dumpable", "docker exec --privileged"),
            (Docker, true, false, 1, "security policy", "apparmor=unconfined"),
            (Kubernetes, false, false, 0, "another user's", "securityContext.capabilities.add"),
        ] {
            let text = Facts { pid: 7, surroundings, has_capability, is_same_user, ptrace_scope }
                .explain();
            assert!(
                text.contains(cause) && text.contains(remedy) && !text.contains('\n'),
                "{text}"
            );
        }
    }
}
