//! Two overlapping requests, each profiled on its own thread, inside a profile of the process.

use std::time::{Duration, Instant};
use std::{hint, io, thread};

use softstep::{Profile, Profiler};

#[inline(never)]
fn render(rounds: u64) {
    for round in 0..rounds {
        hint::black_box(round);
    }
}

#[inline(never)]
fn ask_database(patience: Duration) {
    thread::sleep(patience);
}

/// Returns the request's profile and its latency.
fn serve(route: &str, patience_ms: u64) -> io::Result<(Profile, Duration)> {
    let _label = softstep::label("route", route)?;
    let scope = Profiler::new().wall_time().start_on_this_thread()?;
    let start = Instant::now();
    ask_database(Duration::from_millis(patience_ms));
    render(50_000_000);
    let latency = start.elapsed();
    Ok((scope.stop()?, latency))
}

fn main() -> io::Result<()> {
    let process = Profiler::new().start()?;
    let requests = [("/cart", 200), ("/checkout", 500)]
        .map(|(route, ms)| (route, thread::spawn(move || serve(route, ms))));
    for (route, request) in requests {
        let (profile, latency) = request.join().expect("the request does not panic")?;
        println!("{route} took {latency:.0?}, and its profile holds {:.0?}", profile.total());
        let (found, expected) = (profile.total().as_secs_f64(), latency.as_secs_f64());
        assert!((found - expected).abs() < expected / 10.0);
    }
    let checkout = process.stop()?.with_label("route", "/checkout");
    let functions = checkout.functions();
    let render = functions
        .iter()
        .find(|function| function.name.ends_with("::render"))
        .expect("it was sampled");
    println!(
        "/checkout used {:.0?} of CPU time, {:.0?} of it to render",
        checkout.total(),
        render.total_time
    );
    Ok(())
}

#[test]
fn it_runs() {
    main().unwrap();
}
