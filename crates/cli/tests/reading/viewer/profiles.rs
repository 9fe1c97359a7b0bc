//! Profiles and source for the viewer's tests, beside those of `script.rs`.

use softstep_profile::file::event::*;

use crate::script::{MIB, Script};

/// The file of `shop`'s Python frames. No function that has samples holds the secret.
pub const SHOP_PY: &str = "\
SECRET = 'hunter2'


def serve():
    while pack(poll()):
        pass

def unused():
    return 'never sampled'

def pack(cart):
    packed = deflate(cart)
    # </script><img src=x onerror=window.owned=1>
    return sign(packed)
";

/// Six seconds: three compilers, a server, and two processes that were never sampled.
pub fn build() -> Vec<u8> {
    let mut script = Script::new("make", Mode::Cpu);
    script.process(1, 0, "make", (0, 6000), Ending::Exited(0));
    script.run(1, (0, 10), "main;read_rules", &[]);
    for (pid, file, life) in
        [(2, "small", (100, 200)), (3, "big", (200, 1200)), (4, "mid", (1200, 1500))]
    {
        script.process(pid, 1, &format!("cc1 {file}.c"), life, Ending::Exited(0));
        script.run(pid, life, "main;compile", &[]);
    }

    script.process(5, 1, "java Shop", (1500, 6000), Ending::Exited(0));
    script.resident(5, 1500, 80);
    let mut serve = |span, stack: &str| {
        script.run(5, span, &format!("start;accept;route;dispatch;{stack}"), &[]);
    };
    serve((1500, 3500), "checkout|Shop.java|9;price");
    for start in (3500..4500).step_by(4) {
        serve((start, start + 3), "browse;render");
        serve((start + 3, start + 4), "browse;query");
    }
    for (line, start) in (10..).zip((4500..5500).step_by(25)) {
        serve((start, start + 25), &format!("checkout|Shop.java|{line}"));
    }

    for pid in [6, 7] {
        script.push(Event::Process(Process {
            id: pid,
            pid: pid as u32,
            namespace: 0,
            parent: Some(1),
            parent_pid: 1,
            start_ns: 5_900_000_000,
            end_ns: None,
            ending: None,
            cpu_ns: None,
            peak_resident_bytes: None,
        }));
    }
    script.finish()
}

/// As in wall mode, a sleep overlaps the first ticks after it.
pub fn overlapping() -> Vec<u8> {
    let mut script = Script::new("napper", Mode::Wall);
    script.process(1, 0, "napper", (0, 200), Ending::Exited(0));
    script.wait(1, (0, 100), "main;sleep", State::blocked_in("nanosleep"));
    script.run(1, (90, 140), "main;work", &[]);
    script.run(1, (150, 200), "main;work", &[]);
    script.finish()
}

/// Ten seconds of a sampled heap: churn throughout, a leak, and a spike at 6 s.
pub fn noisy() -> Vec<u8> {
    let mut script = Script::new("app", Mode::Cpu);
    script.process(1, 0, "app", (0, 10_000), Ending::Exited(0));
    let mut random = fastrand::Rng::with_seed(1);
    for at_ms in 1..10_000 {
        let (freed_ms, stack, bytes) = match random.u8(..100) {
            _ if (6000..6090).contains(&at_ms) => (Some(6100), "main;spike", (MIB, MIB / 4)),
            0..20 => (Some(at_ms + random.u64(1..60)), "main;churn", (MIB / 2, 64)),
            20 if at_ms > 3000 => (None, "main;leak", (130_001, 512)),
            _ => continue,
        };
        script.allocate(1, (at_ms, freed_ms), stack, bytes);
        if stack == "main;spike" {
            script.allocate(1, (at_ms, Some(at_ms)), "main;flood", (200 * MIB, MIB / 8));
        }
    }
    script.finish()
}

/// Folded stacks: one that is 80 deep, one long name, and a thousand functions of 1 or 2 ms.
pub fn flat() -> String {
    let levels = String::from_iter((1..80).map(|depth| format!("level{depth};")));
    let long = "com.sun.tools.javac.comp.DeferredAttr$DeferredType.checkArguments_[j]";
    let tiny = String::from_iter((0..1000).map(|id| format!("main;tiny{id} {}\n", 1 + id % 2)));
    format!("main;{levels}needle 1500\nmain;{long} 500\n{tiny}")
}

/// One run of a program, with the milliseconds of each function.
pub fn run_of(program: &str, costs: &[(&str, u64)]) -> Vec<u8> {
    let mut script = Script::new(program, Mode::Cpu);
    script.process(1, 0, program, (0, 2000), Ending::Exited(0));
    costs.iter().fold(0, |start, &(function, ms)| {
        script.run(1, (start, start + ms), &format!("main;{function}"), &[]);
        start + ms
    });
    script.finish()
}
