//! A wall report tells what threads wait for, and puts those that are held up first.

use serde_json::Value;
use softstep_profile::file::event::{Ending, Mode, State};

use crate::plumbing::with_modules;
use crate::script::Script;
use crate::support::*;

fn java(methods: &str) -> String {
    let frames = methods.split(';').map(|method| match method.strip_prefix('~') {
        Some(method) => format!("java.util.concurrent.{method}|A.java|1"),
        None => format!("{method}|A.java|1"),
    });
    Vec::from_iter(frames).join(";")
}

fn python(functions: &str) -> String {
    let frames = functions.split(';').map(|function| match function.strip_prefix('~') {
        Some(function) => format!("{function}|/usr/lib/python3.11/x.py|1"),
        None => format!("{function}|app.py|1"),
    });
    Vec::from_iter(frames).join(";")
}

/// One thread for each stack and system call, each asleep for a second, beside one that works.
fn report(threads: &[(&str, String, &str)], flags: &str) -> Value {
    let mut script = Script::new("app", Mode::Wall);
    script.process(1, 0, "app", (0, 1000), Ending::Exited(0));
    script.run(1, (0, 10), "main|app.py|1", &[]);
    for (id, (name, stack, call)) in (2..).zip(threads) {
        script.thread(id, 1, id as u32, name);
        script.wait(id, (0, 1000), &with_modules(stack), State::blocked_in(call));
    }
    let scratch = Scratch::new();
    scratch.write("out.softstep", script.finish());
    serde_json::from_str(&scratch.softstep(&format!("report --json{flags}")).text()).unwrap()
}

#[test]
fn each_wait_has_its_reason_whichever_frames_are_shown() {
    let park = format!("{};J:Unsafe_Park;C:pthread_cond_wait", java("~locks.LockSupport.park"));
    let parked = |methods| format!("{};{park}", java(methods));
    let acquire = |functions| format!("{};P:PyThread_acquire_lock;C:sem_wait", python(functions));
    let await_ = "~locks.AbstractQueuedSynchronizer$ConditionObject.await";
    let take = format!("~LinkedBlockingQueue.take;{await_}");
    let executor =
        "java.lang.Thread.run;~ThreadPoolExecutor$Worker.run;~ThreadPoolExecutor.runWorker";
    let cases = [
        (
            "lock",
            format!("{};J:Runtime1::monitorenter;C:pthread_cond_wait", java("a.A.f")),
            "futex",
        ),
        (
            "lock",
            parked("a.A.f;~locks.ReentrantLock.lock;~locks.AbstractQueuedSynchronizer.acquire"),
            "futex",
        ),
        ("work", parked(&format!("{executor};~ThreadPoolExecutor.getTask;{take}")), "futex"),
        ("work", parked(&format!("java.lang.Thread.run;a.A.consume;{take}")), "futex"),
        ("thread", parked(&format!("{executor};~FutureTask.run;a.A.borrow;{take}")), "futex"),
        ("thread", parked("a.A.main;~FutureTask.get;~FutureTask.awaitDone"), "futex"),
        (
            "sleep",
            java("a.A.f;java.lang.Thread.sleep") + ";J:JVM_Sleep;C:pthread_cond_timedwait",
            "futex",
        ),
        ("housekeeping", "C:start_thread;J:VMThread::run;C:pthread_cond_wait".into(), "futex"),
        ("lock", acquire("transfer"), "futex"),
        ("lock", acquire("f;~Semaphore.acquire;~Condition.wait"), "futex"),
        ("work", acquire("~Thread.run;loop;~Queue.get;~Condition.wait"), "futex"),
        ("work", acquire("~Thread.run;~_worker"), "futex"),
        ("thread", acquire("f;~Future.result;~Condition.wait"), "futex"),
        ("events", python("f;~run;~BaseEventLoop._run_once;~EpollSelector.select"), "epoll_wait"),
        ("events", python("<module>;~serve;~poll_sockets"), "pselect6"),
        (
            "timer",
            "<module>|/venv/bin/gunicorn|8;".to_owned() + &python("~manage"),
            "clock_nanosleep",
        ),
        ("peer", python("f;~SocketIO.readinto") + ";P:sock_call;C:poll", "poll"),
        ("child", python("f;~Popen._communicate;~_PollLikeSelector.select"), "poll"),
        ("timer", python("~Thread.run;~tick") + ";P:time_sleep;C:nanosleep", "clock_nanosleep"),
        ("lock", "f@/app/a;C:pthread_mutex_lock;C:__lll_lock_wait".into(), "futex"),
        ("work", "worker@/app/a;C:pthread_cond_wait".into(), "futex"),
        ("thread", "main@/app/a;C:pthread_join".into(), "futex"),
        ("disk", "commit@/app/a;C:fdatasync".into(), "fdatasync"),
        ("input-output", "load@/app/a;C:read".into(), "read"),
    ];
    let names = Vec::from_iter((0..cases.len()).map(|at| "t".repeat(at + 1)));
    let threads =
        names.iter().zip(&cases).map(|(name, case)| (name.as_str(), case.1.clone(), case.2));
    let threads = Vec::from_iter(threads);
    for flags in ["", " --frames all"] {
        let report = report(&threads, flags);
        for (name, (reason, stack, _)) in names.iter().zip(&cases) {
            let mut groups = report["thread_groups"].as_array().unwrap().iter();
            let group = groups.find(|group| group["names"][0] == **name).unwrap();
            assert_eq!(group["states"][0]["reason"], *reason, "{stack}{flags}");
        }
    }
}

#[test]
fn held_up_threads_come_first_and_the_runtime_s_own_last() {
    let idle = java("~ThreadPoolExecutor.getTask;~locks.LockSupport.park");
    let locked = java("a.A.transfer") + ";J:InterpreterRuntime::monitorenter";
    let threads = [
        ("GC Thread#0", "J:GangWorker::run".into(), "futex"),
        ("Finalizer", java("java.lang.ref.Finalizer$FinalizerThread.run"), "futex"),
        ("pool-1-thread-1", idle.clone(), "futex"),
        ("pool-1-thread-2", idle.clone(), "futex"),
        ("pool-1-thread-3", idle, "futex"),
        ("joiner", java("a.A.main;java.lang.Thread.join"), "futex"),
        ("pool-2-thread-1", locked.clone(), "futex"),
        ("pool-2-thread-2", locked, "futex"),
    ];
    let report = report(&threads, "");
    let groups = report["thread_groups"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(groups.map(|group| format!("{} {}", group["kind"], group["names"]))),
        [
            r#""busy" ["pool-2-thread-*"]"#,
            r#""busy" ["app"]"#,
            r#""dependent" ["joiner"]"#,
            r#""idle" ["pool-1-thread-*"]"#,
            r#""housekeeping" ["GC Thread#0","Finalizer"]"#,
        ]
    );
    assert_eq!(report["functions"][0]["name"], "[entering a monitor]");
    assert_eq!(report["active_total"], 3_010_000_000u64);
}
