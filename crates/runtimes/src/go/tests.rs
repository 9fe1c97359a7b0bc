use super::*;
use crate::testing::FakeProcess;

const TEXT: u64 = 0x1000;
const FUNCTION_BYTES: u32 = 0x20;

/// A table of Go 1.20's layout. Each function has a name and flags, and makes a frame of 24 bytes
/// with its first 4 bytes of code.
fn table(functions: &[(&str, u8)]) -> Vec<u8> {
    const HEADER_BYTES: usize = 72;
    const RECORD_BYTES: usize = 44;
    // Pairs of a change, in zigzag form, and a length. No table is at offset 0.
    let values = [0, 2, 4, 48, FUNCTION_BYTES as u8 - 4, 0];
    let (mut names, mut index, mut records) = (Vec::new(), Vec::new(), Vec::new());
    for (number, &(name, flags)) in functions.iter().enumerate() {
        let mut record = [0; RECORD_BYTES];
        record[4..8].copy_from_slice(&(names.len() as u32).to_le_bytes());
        (record[16], record[41]) = (1, flags);
        let place = 8 * (functions.len() + 1) + records.len();
        index.extend([number as u32 * FUNCTION_BYTES, place as u32].map(u32::to_le_bytes));
        records.extend(record);
        names.extend(name.bytes().chain([0]));
    }
    index.extend([functions.len() as u32 * FUNCTION_BYTES, 0].map(u32::to_le_bytes));
    let after_names = HEADER_BYTES + names.len();
    let parts = [HEADER_BYTES, after_names, after_names, after_names, after_names + values.len()];
    let header = [0x0801_0000_ffff_fff1, functions.len(), 0, 0].into_iter().chain(parts);
    let header = Vec::from_iter(header.flat_map(usize::to_le_bytes));
    [&header, &names, &values[..], index.as_flattened(), &records].concat()
}

fn load(process: &mut FakeProcess, functions: &[(&str, u8)]) -> softstep_unwind::Module {
    let (module, bytes) = (process.load(), table(functions));
    let address = process.allocate(bytes.len() as u64);
    process.write(address, &bytes);
    // The first record only looks like the runtime's.
    let records = [address + 8, address].map(|table| {
        let (table, mut record) = (table - module.bias, [0; 44]);
        record[..4].copy_from_slice(&[table, table + 72, 9, 9]);
        record[22] = TEXT;
        record
    });
    process.variables =
        Vec::from_iter(records.as_flattened().iter().flat_map(|it| it.to_le_bytes()));
    module
}

#[test]
fn frames_have_the_extents_that_the_table_gives() {
    let mut process = FakeProcess::default();
    let functions =
        [("main.work", 0), ("runtime.goexit", 1), ("runtime.systemstack", 2), ("runtime.mcall", 2)];
    let module = load(&mut process, &functions);
    let go: Go = process.detect(&module);
    let extent = |offset| go.frame_extent(&module, &process, TEXT + offset);
    let switching = |keeps_frame_pointer| Some(Extent::Switching { keeps_frame_pointer });
    assert_eq!([0, 3, 4, 0x1f].map(extent), [0, 0, 24, 24].map(|it| Some(Extent::Bytes(it))));
    assert_eq!(extent(0x28), Some(Extent::First));
    assert_eq!([0x40, 0x48, 0x68].map(extent), [false, true, false].map(switching));
    assert_eq!(extent(0x80), None);
}

#[test]
fn two_go_libraries_each_keep_their_own_table() {
    let (mut process, runtimes) = (FakeProcess::default(), crate::Runtimes::new());
    let modules = [0, 1].map(|flags| {
        let module = load(&mut process, &[("main.work", flags)]);
        assert!(runtimes.detect(&module, &process, &process));
        module
    });
    let extents = modules.map(|it| crate::Walk::new(&runtimes).extent(&process, &it, TEXT + 8));
    assert_eq!(extents, [Some(Extent::Bytes(24)), Some(Extent::First)]);
}

#[test]
fn a_goroutines_stack_is_copied_only_once_its_thread_has_left_it() {
    let mut process = FakeProcess::default();
    let thread = process.allocate(256);
    let mut goroutine = |low, high, saved_sp| {
        let record = process.object(128, &[(0, low), (8, high), (48, thread), (56, saved_sp)]);
        process.set(record + 72, record);
        record
    };
    let (system, running) = (goroutine(0x1000, 0x2000, 0x1f00), goroutine(0x8000, 0x9000, 0x8c00));
    process.set_fields(thread, &[(0, system), (72, 77), (192, running)]);
    let other_stack = |tid, sp| {
        Go { table: 0, text: 0 }.other_stack(&process, tid, &Registers::at(1, sp), &mut { thread })
    };
    assert_eq!(other_stack(77, 0x8b00), None);
    assert_eq!(other_stack(77, 0x1e00), Some(0x8c00..0x9000));
    // In a signal handler the saved stack pointer is out of date.
    assert_eq!(other_stack(77, 0x5000), Some(0x8000..0x9000));
    assert_eq!(other_stack(78, 0x1e00), None);
}
