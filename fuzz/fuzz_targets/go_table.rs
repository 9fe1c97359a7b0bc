#![no_main]

use softstep_runtimes::go::{Module, Table};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    Module::candidates(bytes).for_each(drop);
    let Some(table) = Table::parse(bytes, 0) else { return };
    for address in (0..4096).step_by(61) {
        table.frame(address);
        if let Some(function) = table.function_at(address) {
            function.name();
            function.file(address);
            function.line(address);
            function.inlined_at(address, bytes);
        }
    }
});
