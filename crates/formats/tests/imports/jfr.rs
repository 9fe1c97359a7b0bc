use softstep_formats::jfr;
use softstep_profile::model::State;

use crate::support::*;

/// A type is its name and its fields, each `NAME:TYPE` with `*` for a key or `[` for an array. Its
/// id is 2 more than its place here. Fields are in another order than any real writer's.
const TYPES: &[&str] = &[
    "long",
    "boolean",
    "float",
    "java.lang.String",
    "Symbol string:java.lang.String",
    "Thread osThreadId:long load:float javaName:java.lang.String osName:java.lang.String",
    "Class name:*Symbol",
    "Method descriptor:*Symbol name:*Symbol type:*Class",
    "Frame type:*Symbol lineNumber:long method:*Method",
    "Trace frames:[Frame truncated:boolean",
    "jdk.ActiveSetting id:long name:java.lang.String value:java.lang.String",
    "jdk.ExecutionSample stackTrace:*Trace sampledThread:*Thread startTime:long state:*Symbol",
    "profiler.WallClockSample stackTrace:*Trace sampledThread:*Thread startTime:long state:*Symbol samples:long",
    "jdk.CPUTimeSample stackTrace:*Trace eventThread:*Thread startTime:long samplingPeriod:long",
    "jdk.ObjectAllocationSample stackTrace:*Trace eventThread:*Thread startTime:long weight:long",
    "jdk.ThreadPark stackTrace:*Trace eventThread:*Thread startTime:long duration:long",
    "Loop inner:Loop",
];
/// A symbol's key is its place here.
const SYMBOLS: &[&str] = &[
    "STATE_DEFAULT",
    "STATE_RUNNABLE",
    "STATE_SLEEPING",
    "Inlined",
    "C++",
    "shop/Cart",
    "add",
    "(I)V",
    "libjvm.so",
    "GC::run",
    "()L;",
];
const ON_CPU: u64 = 0;
const RUNNABLE: u64 = 1;
const SLEEPING: u64 = 2;

fn id(name: &str) -> u64 {
    TYPES.iter().position(|it| it.split(' ').next() == Some(name)).unwrap() as u64 + 2
}

/// Each in four bytes, as the JDK pads them.
fn numbers(numbers: &[u64]) -> Vec<u8> {
    let byte =
        |number: u64, place: u64| (number >> (7 * place)) as u8 & 0x7f | u8::from(place < 3) << 7;
    Vec::from_iter(numbers.iter().flat_map(|&number| [0, 1, 2, 3].map(|place| byte(number, place))))
}

fn text(text: &str) -> Vec<u8> {
    [&[3], &numbers(&[text.len() as u64])[..], text.as_bytes()].concat()
}

fn event(id: u64, body: &[u8]) -> Vec<u8> {
    [&numbers(&[8 + body.len() as u64, id]), body].concat()
}

fn metadata() -> Vec<u8> {
    let (mut strings, mut count, mut tree) = (Vec::new(), 0, Vec::new());
    let mut element = |words: &[&str], children: usize| {
        words.iter().for_each(|word| strings.extend(text(word)));
        let indices = Vec::from_iter(count..count + words.len() as u64);
        tree.extend(numbers(
            &[&[count, words.len() as u64 / 2], &indices[1..], &[children as u64]].concat(),
        ));
        count += words.len() as u64;
    };
    element(&["root"], TYPES.len());
    for words in TYPES.iter().map(|it| Vec::from_iter(it.split(' '))) {
        element(&["class", "name", words[0], "id", &id(words[0]).to_string()], words.len() - 1);
        for (name, kind) in words[1..].iter().map(|field| field.split_once(':').unwrap()) {
            let class = id(kind.trim_start_matches(['*', '['])).to_string();
            let is_key = kind.starts_with('*').to_string();
            let dimension = if kind.starts_with('[') { "1" } else { "0" };
            element(
                &[
                    "field",
                    "name",
                    name,
                    "class",
                    &class,
                    "constantPool",
                    &is_key,
                    "dimension",
                    dimension,
                ],
                0,
            );
        }
    }
    event(0, &[numbers(&[0, 0, 0, count]), strings, tree].concat())
}

fn checkpoint(kind: &str, entries: &[Vec<u8>]) -> Vec<u8> {
    let keyed =
        (0..).zip(entries).flat_map(|(key, entry)| [numbers(&[key]), entry.clone()].concat());
    let head = [numbers(&[0, 0, 0]), vec![0], numbers(&[1, id(kind), entries.len() as u64])];
    event(1, &[head.concat(), keyed.collect()].concat())
}

/// Trace 0 is a Java method that calls C++, and 1 is that method in a stack that was cut.
fn constants() -> Vec<u8> {
    let utf_16 = [vec![4], numbers(&[3, 0xe4, 0xd83d, 0xde00])].concat();
    let thread = |tid, names: &[u8]| [&numbers(&[tid]), &[0xff; 4][..], names].concat();
    [
        checkpoint("java.lang.String", &[vec![5, 2, b'G', 0xc7]]),
        checkpoint("Symbol", &Vec::from_iter(SYMBOLS.iter().map(|it| text(it)))),
        checkpoint("Thread", &[thread(7, &[utf_16, vec![1]].concat()), thread(8, &[0, 2, 0])]),
        checkpoint("Class", &[numbers(&[5]), numbers(&[8])]),
        checkpoint("Method", &[numbers(&[7, 6, 0]), numbers(&[10, 9, 1])]),
        checkpoint(
            "Trace",
            &[
                [numbers(&[2, 4, 0, 1, 3, 42, 0]), vec![0]].concat(),
                [numbers(&[1, 3, 42, 0]), vec![1]].concat(),
            ],
        ),
    ]
    .concat()
}

/// A tick is a microsecond, and the chunk starts at tick 1,000.
fn chunk(start_ms: u64, parts: &[Vec<u8>]) -> Vec<u8> {
    let (body, metadata) = (parts.concat(), metadata());
    let offset = 68 + body.len() as u64;
    let start_ns = (1_700_000_000_000 + start_ms) * 1_000_000;
    let fields = [offset + metadata.len() as u64, 68, offset, start_ns, 1_000_000, 1000, 1_000_000];
    [
        b"FLR\0\0\x02\0\x01",
        fields.map(u64::to_be_bytes).as_flattened(),
        &[0, 0, 0, 1],
        &body,
        &metadata,
    ]
    .concat()
}

/// Settings are `NAME=VALUE`, with commas between.
fn settings(pairs: &str) -> Vec<u8> {
    let pairs = pairs.split(',').filter_map(|pair| pair.split_once('='));
    Vec::from_iter(pairs.flat_map(|(name, value)| {
        let body = [numbers(&[id("jdk.ExecutionSample")]), text(name), text(value)];
        event(id("jdk.ActiveSetting"), &body.concat())
    }))
}

/// The trace, the thread, the tick and the rest.
fn sample(kind: &str, fields: &[u64]) -> Vec<u8> {
    event(id(kind), &numbers(fields))
}

fn executions() -> Vec<u8> {
    let samples = [[0, 0, 1500, ON_CPU], [1, 1, 1600, RUNNABLE], [9, 1, 1700, SLEEPING]];
    samples.map(|fields| sample("jdk.ExecutionSample", &fields)).concat()
}

#[test]
fn chunks_have_their_own_periods_and_clocks_and_may_share_constants() {
    let first = chunk(0, &[executions(), settings("period=20 ms"), constants()]);
    let file = [first, chunk(5, &[settings("period=10 ms"), executions()])].concat();
    let profile = load(&file);
    let wanted = [
        "[cut: too deep];shop.Cart.add 30.0 ms",
        "[unknown] 30.0 ms",
        "shop.Cart.add;GC::run 30.0 ms",
    ];
    assert_eq!(stacks(&profile), wanted);
    assert_eq!(threads(&profile), ["0/7 ä😀 30.0 ms", "0/8 GÇ 60.0 ms"]);
    assert_eq!(times_us(&profile), [500, 600, 700, 5500, 5600, 5700]);
    assert_eq!(profile.lines_of(profile.samples().next().unwrap().stack).last().unwrap().line, 42);

    let cut = load(&file[..file.len() - 1]);
    assert_eq!(total(&cut), "60.0 ms of CPU time");
    assert!(notices(&cut).contains("no whole chunk"));
}

#[test]
fn the_settings_and_the_events_decide_the_measure() {
    let wall = sample("profiler.WallClockSample", &[0, 0, 1500, SLEEPING, 6]);
    let cpu = sample("jdk.CPUTimeSample", &[0, 0, 1500, 4000]);
    let allocation = sample("jdk.ObjectAllocationSample", &[0, 0, 1500, 4096]);
    let park = sample("jdk.ThreadPark", &[0, 0, 1500, 2500]);
    for (options, events, wanted) in [
        ("", executions(), "3 samples of unknown length"),
        ("event=cpu,interval=0", executions(), "30.0 ms of CPU time"),
        ("event=itimer,interval=1000000,wall=0", executions(), "1.0 ms of CPU time"),
        ("event=wall,interval=0", executions(), "150.0 ms of wall time, summed over threads"),
        ("event=cache-misses,interval=1000", executions(), "3000 cache-misses"),
        ("event=cycles,interval=0", executions(), "3 samples of cycles"),
        ("wall=2000000", wall, "12.0 ms of wall time, summed over threads"),
        ("period=20 ms", [executions(), cpu].concat(), "4.0 ms of CPU time"),
        ("", [&park[..], &allocation].concat(), "4.0 KiB of allocations"),
        ("", park, "2.5 ms of delay"),
    ] {
        let profile = load(chunk(0, &[constants(), settings(options), events]));
        assert_eq!(total(&profile), wanted, "{options}");
        let sleeps =
            profile.samples().any(|sample| profile.states[sample.state] == State::Blocked(None));
        assert_eq!(sleeps, wanted.contains("wall"), "{options}");
    }
    let park = sample("jdk.ThreadPark", &[0, 0, 1500, 2500]);
    let all = chunk(0, &[constants(), settings("event=cpu,interval=0,wall=0"), executions(), park]);
    let wall = "wall: 100.0 ms of wall time, summed over threads";
    assert_eq!(totals(all), ["time: 10.0 ms of CPU time", wall, "delay: 2.5 ms of delay"]);
}

#[test]
fn an_export_has_what_jfrconv_and_pyroscope_look_for() {
    let profile = load(chunk(0, &[constants(), settings("event=wall,interval=0"), executions()]));
    let mut bytes = Vec::new();
    jfr::write(&profile, &mut bytes).unwrap();
    let again = load(&bytes);
    assert_eq!((total(&again), stacks(&again)), (total(&profile), stacks(&profile)));
    assert_eq!(threads(&again), threads(&profile));

    let find = |text: &str| bytes.windows(text.len()).position(|found| found == text.as_bytes());
    for name in ["boolean", "short", "int", "long", "float"] {
        assert!(find(&format!("\x03{}{name}", name.len() as u8 as char)).is_some(), "{name}");
    }
    assert!(find("\x08\x03\x03GÇ").is_some(), "a thread's key is its id");
    assert!(find("\x05event\x03\x04wall").unwrap() < 80, "the setting precedes the samples");
}

#[test]
fn damage_is_refused_and_never_panics() {
    let whole = chunk(0, &[constants(), settings("period=20 ms"), executions()]);
    assert_refused(&whole[..whole.len() - 1], "cut short");
    assert_refused([b"FLR\0\0\0\0\x09", &whole[8..]].concat(), "Oracle's JDK");
    assert_refused(chunk(0, &[constants()]), "no samples");
    assert_refused(chunk(0, &[checkpoint("Loop", &[vec![0]])]), "nested over the limit");
    assert_refused(chunk(0, &[checkpoint("Trace", &[numbers(&[1 << 27])])]), "damaged");

    let long = checkpoint("Symbol", &[text(&"x".repeat(100_000))]);
    let repeats = vec![sample("jdk.ExecutionSample", &[0, 0, 0, 0]); 1000].concat();
    assert_refused(chunk(0, &[long, settings("wall=0"), repeats]), "beyond any real use");

    let mut export = Vec::new();
    jfr::write(&load(whole), &mut export).unwrap();
    assert_damage_never_panics(export);
}
