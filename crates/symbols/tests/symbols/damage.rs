use std::panic;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use softstep_symbols::{Binary, Identity};

use crate::support::*;

/// The symbolizer would survive a panic, so they are counted where they start.
#[test]
fn no_damaged_byte_or_truncation_causes_a_panic() {
    static PANICS: AtomicUsize = AtomicUsize::new(0);
    let (previous, this_thread) = (panic::take_hook(), thread::current().id());
    panic::set_hook(Box::new(move |info| {
        PANICS.fetch_add((thread::current().id() == this_thread).into(), Ordering::Relaxed);
        previous(info);
    }));

    let build = Build::new("g++ -O2 -g -Wl,-z,noseparate-code,-z,norelro $S/sample.cpp -o app");
    let app = build.path("app");
    let call = call_to(&app, "<rand");
    let addresses: Vec<u64> =
        (call - 320..call + 32).step_by(16).chain([0, call, u64::MAX]).collect();
    let identity = Identity { build_id: Vec::new(), ..identity(&app) };
    let check = |bytes: Vec<u8>| {
        let named = name(&Binary::from_bytes(&identity, bytes), &addresses);
        assert_eq!(named.frames.len(), addresses.len());
        assert!(
            named
                .frames
                .iter()
                .all(|frames| frames.last().is_some_and(|last| !last.name.is_empty()))
        );
    };
    let whole = std::fs::read(&app).unwrap();
    for at in 0..whole.len() {
        let mut damaged = whole.clone();
        damaged[at] = [0xff, 0x80, whole[at].wrapping_add(1)][at % 3];
        check(damaged);
        if at % 64 == 0 {
            check(whole[..at].to_vec());
        }
    }
    assert_eq!(PANICS.load(Ordering::Relaxed), 0);
}
