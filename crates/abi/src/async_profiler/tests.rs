use super::*;

fn parse(text: &str) -> Options<'_> {
    Options::parse(text).unwrap()
}

#[test]
fn the_event_and_its_period_follow_the_options() {
    for (text, event, period_ns) in [
        ("start", Event::Cpu, 10 * MILLISECOND),
        ("start,cpu,interval=250us", Event::Cpu, 250_000),
        ("start,event=itimer,Interval=2msec,alloc=1m,lock", Event::Cpu, 2 * MILLISECOND),
        ("start,event=wall", Event::Wall, 50 * MILLISECOND),
        ("start,event=wall,interval=0x100", Event::Wall, 256),
        ("start,wall=5ms,interval=1s", Event::Wall, 5 * MILLISECOND),
        ("start,event=alloc,interval=512k,wall", Event::Wall, 50 * MILLISECOND),
        ("start,event=cpu,wall=100ms,file=a.jfr", Event::Wall, 10 * MILLISECOND),
        ("start,event=cpu,wall=1ms,file=a.html", Event::Cpu, 10 * MILLISECOND),
        ("start,event=alloc,event=cpu,event=lock", Event::Cpu, 10 * MILLISECOND),
        ("start,event=cache-misses,interval=1000", Event::Unsupported, SECOND),
        ("start,trace=Shop.pay", Event::Unsupported, SECOND),
        ("start,lock=1ms", Event::Lock, 10 * MILLISECOND),
        ("start,event=nativelock", Event::NativeLock, 10 * MILLISECOND),
        ("start,alloc,lock", Event::Alloc, SECOND),
        ("start,alloc,lock,file=a.jfr", Event::Alloc, 10 * MILLISECOND),
    ] {
        assert_eq!((parse(text).event(), parse(text).period_ns()), (event, period_ns), "{text}");
    }
}

#[test]
fn allocations_are_recorded_alone_or_in_a_jfr_file() {
    for (text, alloc, nativemem, interval) in [
        ("start,live", false, false, None),
        ("event=alloc", true, false, Some(DEFAULT_ALLOCATION_BYTES)),
        ("event=alloc,interval=2m", true, false, Some(2 << 20)),
        ("nativemem=64k,lock", false, true, Some(64 << 10)),
        ("alloc=1m,nativemem=1k", true, false, Some(1 << 20)),
        ("event=cpu,alloc=1m", false, false, None),
        ("event=cpu,interval=1m,alloc,file=a.jfr", true, false, Some(DEFAULT_ALLOCATION_BYTES)),
        ("alloc=1m,nativemem=8k,file=a.jfr", true, true, Some(8 << 10)),
    ] {
        let options = parse(text);
        let records = [Event::Alloc, Event::NativeMemory].map(|event| options.records(event));
        assert_eq!(
            (records, options.allocation_interval()),
            ([alloc, nativemem], interval),
            "{text}"
        );
    }
    let dump = parse("collapsed").with_recording_of(&parse("start,nativemem,live"));
    assert_eq!((dump.event(), dump.live), (Event::NativeMemory, true));
}

#[test]
fn the_output_is_named_or_follows_the_file() {
    for (text, output) in [
        ("start", None),
        ("file=a.HTML", Some(Output::Page)),
        ("file=a.html,flat=5,traces", Some(Output::Text { flat: 5, traces: usize::MAX })),
        ("summary,flat=0", Some(Output::Text { flat: 0, traces: 0 })),
        ("file=a.txt", Some(DEFAULT_TEXT)),
        ("svg=samples,file=a", Some(Output::Svg)),
        ("flamegraph,file=a.svg", Some(Output::Svg)),
        ("tree,file=a", Some(Output::Page)),
        ("jfrsync=profile,file=a", Some(Output::Jfr)),
        ("metrics,file=a,collapsed", Some(Output::Metrics)),
    ] {
        assert_eq!(parse(text).named_output(), output, "{text}");
    }
    assert_eq!(parse("collapsed").action(), Some(Action::Dump));
    assert_eq!(parse("event=cpu").action(), None);
    assert!(parse("collapsed=total").total && !parse("total,samples").total);
}

#[test]
fn times_depths_and_thread_ids_are_read() {
    let options = parse("loop=2m,timeout=23:05,jstackdepth=100/20,event=wall,filter=3-5;9");
    assert_eq!(options.repeat, Some(Time::After(120 * SECOND)));
    assert_eq!(options.timeout, Some(Time::At([Some(23), Some(5), None])));
    assert_eq!(options.depth, Some((100, 20)));
    assert_eq!(Vec::from_iter(options.chosen_threads().unwrap()), [3..=5, 9..=9]);
    assert_eq!(parse("loop=*:08:00").repeat, Some(Time::At([None, Some(8), Some(0)])));
    assert_eq!(parse("timeout=0").timeout, None);
    assert!(parse("event=cpu,filter").chosen_threads().is_none());
}

#[test]
fn what_is_not_served_gets_a_warning_by_name() {
    let served = "start,,cpu,alluser,log=a,logLevel=DEBUG,svg=samples,threads=1,features=mixed";
    assert_eq!(parse(served).warnings().count(), 0);
    for option in [
        "alloc=512k",
        "event=lock",
        "jfrsync=profile",
        "minwidth=1",
        "wall=5ms",
        "features=vtable",
        "nonsense=1",
        "a-name-that-is-longer-than-any",
        "ééééééééééé",
    ] {
        let text = format!("{served},{option}");
        assert_eq!(Vec::from_iter(parse(&text).warnings().map(|(name, _)| name)), [option]);
    }
}

#[test]
fn a_wrong_value_is_refused_by_name() {
    for option in ["interval=0", "interval=fast", "timeout=soon", "file=", "event", "jstackdepth=0"]
    {
        assert_eq!(Options::parse(&format!("start,{option}")).unwrap_err().0, option);
    }
}
