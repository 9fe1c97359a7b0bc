use softstep_profile::file::event::{Ending, Mode};

use crate::script::Script;
use crate::support::*;

/// Folded stacks for 1,000 samples that fall at random, `hot` percent of them in one function.
fn random_run(seed: u64, hot: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut counts = [0; 4];
    for _ in 0..1000 {
        counts[if random.u64(..100) < hot { 0 } else { random.usize(1..4) }] += 1;
    }
    let lines = ["hot", "b", "c", "d"].into_iter().zip(counts);
    lines.map(|(name, count)| format!("main;{name} {count}\n")).collect()
}

#[test]
fn the_gate_passes_noise_and_fails_a_function_that_went_from_30_to_40_percent() {
    let scratch = Scratch::new();
    let failures = |hot| {
        let fails = |&seed: &u64| {
            scratch.write("a", random_run(seed, 30));
            scratch.write("b", random_run(seed + 1000, hot));
            scratch.softstep("diff a b --shares --fail-above 5%").code != Some(0)
        };
        (0..40).filter(fails).count()
    };
    assert!(failures(30) <= 2);
    assert!(failures(40) >= 38);
}

#[test]
fn with_shares_a_longer_run_is_no_change() {
    let scratch = Scratch::new();
    scratch.write("a", "main;hot 3000\nmain;rest 7000\n");
    scratch.write("longer", "main;hot 9000\nmain;rest 21000\n");
    scratch.write("edge", "main;hot 3500\nmain;rest 6500\n");
    scratch.write("worse", "main;hot 4000\nmain;rest 5900\nmain;new 100\n");
    let same = scratch.softstep("diff --shares a longer --fail-above 0%").rows();
    assert_has_rows(&same, &["No function's share of the total changed."]);
    scratch.softstep("diff --shares a edge --fail-above 5%").text();
    assert_has_rows(
        &scratch.softstep("diff --shares a worse").rows(),
        &[
            "7000.0 ms 70.0% 5900.0 ms 59.0% -11.0* 7000.0 ms 70.0% 5900.0 ms 59.0% -11.0* rest",
            "3000.0 ms 30.0% 4000.0 ms 40.0% +10.0* 3000.0 ms 30.0% 4000.0 ms 40.0% +10.0* hot",
            "0.0 ms 0.0% 100.0 ms 1.0% +1.0* 0.0 ms 0.0% 100.0 ms 1.0% +1.0* new",
        ],
    );
    let run = scratch.softstep("diff --shares a worse --fail-above 5% --svg d.svg");
    run.fails_with("self share of hot grew from 30.0% to 40.0%");
    let svg = String::from_utf8(scratch.read("d.svg")).unwrap();
    assert!(svg.contains("<title>hot (4,000 ms, 40.00%; +10.00%)</title>"));
    assert!(svg.contains("<title>rest (5,900 ms, 59.00%; -11.00%)</title>"));
}

#[test]
fn growth_that_is_spread_over_callees_fails_too() {
    let scratch = Scratch::new();
    let profile = |each| {
        let callees: String = (0..10).map(|n| format!("main;parse;f{n} {each}\n")).collect();
        callees + &format!("main;rest {}\n", 10_000 - 10 * each)
    };
    scratch.write("a", profile(300));
    scratch.write("b", profile(400));
    scratch.softstep("diff a b --fail-above 5%").fails_with("total cost of parse");
}

#[test]
fn too_few_samples_warn_and_none_are_an_error() {
    let scratch = Scratch::new();
    scratch.write("a", "hot 6\nrest 14\n");
    scratch.write("b", "hot 8\nrest 12\n");
    let run = scratch.softstep("diff a b --fail-above 5%");
    assert!(run.code == Some(0) && run.stderr.contains("record for longer"), "{run:?}");
    for trouble in
        ["a b --function absent", "a missing", "a b -o missing/d.svg", "a b --fail-above much"]
    {
        assert_eq!(scratch.softstep(&format!("diff {trouble}")).code, Some(2), "{trouble}");
    }
}

#[test]
fn the_gate_fails_what_became_slower_and_passes_what_became_faster() {
    let scratch = Scratch::new();
    let profile = |hot, rest| {
        let mut script = Script::new("app", Mode::Cpu);
        script.process(1, 0, "app", (0, hot + rest), Ending::Exited(0));
        script.run(1, (0, hot), "main;hot", &[]);
        script.run(1, (hot, hot + rest), "main;rest", &[]);
        script.finish()
    };
    scratch.write("a", profile(500, 500));
    let gate = |hot, rest| {
        scratch.write("b", profile(hot, rest));
        scratch.softstep("diff a b --fail-above 5% -o d.svg")
    };
    gate(750, 750).fails_with("the total grew from 1000.0 ms to 1500.0 ms, by 50.0%");
    gate(700, 300).fails_with("self cost of hot grew from 500.0 ms to 700.0 ms");
    gate(540, 500).text();
    let row = "500.0 ms 50.0% 100.0 ms 16.7% -40.0*";
    assert_has_rows(&gate(100, 500).rows(), &[&format!("{row} {row} hot")]);
    let svg = String::from_utf8(scratch.read("d.svg")).unwrap();
    assert!(svg.contains("<title>rest (500,000 µs, 83.33%; 0.00%)</title>"), "{svg}");
}

#[test]
fn the_page_of_a_difference_is_the_one_that_view_shows() {
    let scratch = Scratch::new();
    scratch.write("a", "main;hot 3000\n");
    scratch.write("b", "main;hot 4000\n");
    assert_eq!(scratch.softstep("diff a b --html d.html --fail-above 5%").code, Some(1));
    scratch.softstep("view a b --no-source --no-open -o v.html").text();
    assert!(scratch.read("d.html") == scratch.read("v.html"));
    assert_eq!(scratch.softstep("diff a b --html - --json").code, Some(2));
}
