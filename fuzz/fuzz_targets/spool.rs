//! The spool's reader and writers, on memory that anyone has scribbled on.

#![no_main]

use std::sync::atomic::AtomicU64;

use softstep_spool::{Author, Batch, MIN_BYTES, Reader, Record, Spool};

libfuzzer_sys::fuzz_target!(|scribbles: Vec<(u16, u64)>| {
    let mut words = vec![0; MIN_BYTES / 8];
    for (index, value) in scribbles {
        words[usize::from(index) % (MIN_BYTES / 8)] = value;
    }
    let memory = Vec::from_iter(words.into_iter().map(AtomicU64::new));
    let spool = Spool::over(&memory).unwrap();
    let (mut reader, mut batch) = (Reader::new(spool, 1), Batch::default());
    for block in 0..2 {
        reader.read(spool, &mut batch);
        let frames = batch.samples.iter().map(|sample| batch.stack(sample).len());
        assert!(frames.sum::<usize>() <= memory.len());
        reader.holds_much(spool);
        reader.stage(spool, block);
        reader.release(spool);
        let author = Author { image: 1, time_ns: 0 };
        spool.write_record(
            author,
            Record::LaunchFailed { pid: 1, launched_ns: 0 },
            [&b"text"[..]].into_iter(),
        );
    }
});
