use softstep_spool::{End, Frame, Tier};
use softstep_unwind::Registers;

use crate::jvm::HotSpot;
use crate::jvm::testing::FakeMachine;
use crate::{Runtime, Runtimes, Step};

const NATIVE_CALLER: u64 = 0x1234;

/// Native code has called `main`, which is interpreted and has called the compiled `outer`. Gives
/// that one's code and its stack pointer.
fn running() -> (FakeMachine, u64, u64) {
    let mut fake = FakeMachine::starting();
    fake.start();
    let [(main, bytecode), (outer, _), (inner, _)] =
        ["main", "outer", "inner"].map(|it| fake.method(it));
    let (code, sp) = (fake.compile(outer, inner, 32), fake.process.allocate(8192));
    let (main_fp, stub_fp) = (sp + 128, sp + 256);
    let slots = [
        (sp + 16, main_fp),
        (sp + 24, fake.in_interpreter),
        (main_fp - 64, bytecode + 5),
        (main_fp - 24, main),
        (main_fp - 8, main_fp + 16),
        (main_fp, stub_fp),
        (main_fp + 8, fake.call_stub_return),
        (stub_fp + 8, NATIVE_CALLER),
    ];
    slots.into_iter().for_each(|(slot, word)| fake.process.set(slot, word));
    (fake, code, sp)
}

fn step(fake: &FakeMachine, mut at: Registers) -> (Step, Vec<Frame>, u64) {
    let (machine, state) = (fake.process.detect::<HotSpot>(&fake.module), Default::default());
    let (thread, mut frames) = (fake.process.view(&fake.module, 1, &state), Vec::new());
    (machine.step(&thread, &mut at, true, &mut |frame| frames.push(frame)), frames, at.pc())
}

#[test]
fn a_walk_passes_inlined_compiled_and_interpreted_frames_to_the_native_caller() {
    let (fake, code, sp) = running();
    let (step, frames, caller) = step(&fake, Registers::at(code + 8, sp));
    assert_eq!((step, caller), (Step::Passed, NATIVE_CALLER));
    assert_eq!(
        fake.process.spell(frames.clone()),
        "app.Main.inner:5 app.Main.outer:7 app.Main.main:7"
    );
    let tiers =
        frames.iter().map(|it| if let Frame::Runtime { tier, .. } = *it { tier } else { None });
    assert!(tiers.eq([Tier::Inlined, Tier::Optimised, Tier::Interpreted].map(Some)));
}

#[test]
fn a_tick_just_after_an_inlined_methods_last_instruction_is_that_methods() {
    let (fake, code, sp) = running();
    let (_, frames, _) = step(&fake, Registers::at(code + 32, sp));
    assert_eq!(fake.process.spell(frames), "app.Main.inner:5 app.Main.outer:7 app.Main.main:7");
}

#[test]
fn at_its_return_instruction_a_method_has_no_frame_and_nothing_inlined() {
    let (mut fake, code, sp) = running();
    fake.process.write(code + 20, &[0xc3]);
    let (step, frames, _) =
        step(&fake, Registers::with_frame_pointer(code + 20, sp + 24, sp + 128));
    assert_eq!(
        (step, fake.process.spell(frames)),
        (Step::Passed, "app.Main.outer:5 app.Main.main:7".into())
    );
}

#[test]
fn a_walk_that_fails_says_where_and_other_code_is_left_alone() {
    let (fake, code, sp) = running();
    let (failed, frames, _) = step(&fake, Registers::at(code + 1024, sp));
    assert_eq!(failed, Step::Failed(End::BadUnwindInfo));
    assert_eq!(fake.process.spell(frames), "[failed walk: in freed code]:0");
    assert_eq!(
        step(&fake, Registers::at(NATIVE_CALLER, sp)),
        (Step::NotMine, vec![], NATIVE_CALLER)
    );
}

#[test]
fn a_machine_is_taken_up_and_its_flag_set_once_it_has_started_however_long_that_takes() {
    let (mut fake, runtimes) = (FakeMachine::starting(), Runtimes::new());
    assert!(runtimes.detect(&fake.module, &fake.process, &fake.process));
    (0..1000).for_each(|_| runtimes.detect_pending(&fake.process, &fake.process));
    assert_eq!((runtimes.generation(), fake.process.flags.borrow().len()), (0, 0));
    fake.start();
    runtimes.detect_pending(&fake.process, &fake.process);
    assert_eq!((runtimes.generation(), fake.process.flags.borrow()[0].address()), (1, fake.flag));
    assert!(fake.process.warnings.borrow().is_empty());
}
