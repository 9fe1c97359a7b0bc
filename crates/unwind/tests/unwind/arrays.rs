//! A module and a stack that are arrays, for the cases that real programs seldom produce.

use softstep_spool::{End, Frame};
use softstep_unwind::{Memory, Module, Registers, RuleCache, Target, walk};

const BIAS: u64 = 0x40_0000;
const STACK: u64 = 0x7000_0000;
const FUNCTION_BYTES: u64 = 0x100;
const HEADER: u64 = 0x2000;
const SECTION: u64 = 0x2100;

// Functions, by their addresses in the file.
const LEAF: u64 = 0x1000;
const SAVES_RBP: u64 = 0x1100;
const FRAMED: u64 = 0x1200;
const START: u64 = 0x1300;
const STANDS_STILL: u64 = 0x1400;
const LOOPING_EXPRESSION: u64 = 0x1500;
const UNKNOWN_OPCODE: u64 = 0x1600;
const RETURNS_TO_ITSELF: u64 = 0x1700;
const NO_INFORMATION: u64 = 0x1800;

/// Each function's call frame instructions, after those that describe the state at entry.
const FUNCTIONS: [(u64, &[u8]); 8] = [
    (LEAF, &[]),
    (SAVES_RBP, &[0x0e, 16, 0x86, 2]),
    (FRAMED, &[0x0c, 6, 16, 0x86, 2]),
    (START, &[0x07, 16]),
    (STANDS_STILL, &[0x0e, 0]),
    (LOOPING_EXPRESSION, &[0x0f, 3, 0x2f, 0xfd, 0xff]),
    (UNKNOWN_OPCODE, &[0x3f]),
    (RETURNS_TO_ITSELF, &[0x08, 16]),
];

/// A return address in the middle of a function.
const fn back_in(function: u64) -> u64 {
    BIAS + function + 0x80
}

struct Program {
    file: Vec<u8>,
    stack: Vec<u64>,
    first_stack_pointer: Option<u64>,
}

impl Program {
    fn new(stack: &[u64]) -> Self {
        let words = |words: &[u64]| -> Vec<u8> {
            words.iter().flat_map(|&word| (word as u32).to_le_bytes()).collect()
        };
        let mut file = vec![0x90; HEADER as usize];
        for function in (LEAF..=NO_INFORMATION).step_by(FUNCTION_BYTES as usize) {
            file[function as usize + 0x7e..][..2].copy_from_slice(&[0xff, 0xd0]); // call rax
        }
        // Version 1, and every field is an absolute 32-bit number.
        file.extend([1, 3, 3, 3]);
        file.extend(words(&[SECTION, FUNCTIONS.len() as u64]));
        let common = [1, b'z', b'R', 0, 1, 0x78, 16, 1, 3, 0x0c, 7, 8, 0x90, 1];
        let mut section = [&words(&[4 + common.len() as u64, 0])[..], &common].concat();
        for (start, rules) in FUNCTIONS {
            let offset = section.len() as u64;
            file.extend(words(&[start, SECTION + offset]));
            section.extend(words(&[13 + rules.len() as u64, offset + 4, start, FUNCTION_BYTES]));
            section.extend([&[0], rules].concat());
        }
        file.resize(SECTION as usize, 0);
        file.extend(section);
        Self { file, stack: stack.to_vec(), first_stack_pointer: None }
    }

    /// The functions met, and the end. A second walk, from the cache, must give the same.
    fn walk(&self, pc: u64, sp: u64, rbp: u64) -> (Vec<u64>, End) {
        let mut values = [0; 17];
        (values[6], values[7], values[16]) = (rbp, sp, pc);
        let cache = Box::<RuleCache>::default();
        let [cold, warm] = [(); 2].map(|()| {
            let mut functions = Vec::new();
            let end = walk(self, &cache, Registers::all(values), |frame| match frame {
                Frame::Native { address, .. } => functions.push(address & !(FUNCTION_BYTES - 1)),
                Frame::Generated(address) => functions.push(address),
                _ => unreachable!(),
            });
            (functions, end)
        });
        assert_eq!(cold, warm);
        cold
    }
}

impl Memory for Program {
    fn word(&self, address: u64) -> Option<u64> {
        match address.checked_sub(STACK) {
            Some(offset) => self.stack.get(offset as usize / 8).copied(),
            None => {
                let bytes = self.file.get(address.checked_sub(BIAS)? as usize..)?;
                Some(u64::from_le_bytes(*bytes.first_chunk()?))
            }
        }
    }
}

impl Target for Program {
    fn module(&self, address: u64) -> Option<Module> {
        let end = BIAS + self.file.len() as u64;
        Some(Module {
            key: 1,
            start: BIAS,
            end,
            bias: BIAS,
            eh_frame_hdr: HEADER,
            unindexed_eh_frame: 0,
        })
        .filter(|module| module.contains(address))
    }

    fn bytes_from(&self, _: &Module, file_address: u64) -> Option<&[u8]> {
        self.file.get(file_address as usize..)
    }

    fn first_stack_pointer(&self) -> Option<u64> {
        self.first_stack_pointer
    }
}

#[test]
fn a_saved_frame_pointer_serves_a_later_frame() {
    let stack = [back_in(SAVES_RBP), STACK + 32, back_in(FRAMED), 0, 0, back_in(START)];
    let expected = (vec![LEAF, SAVES_RBP, FRAMED, START], End::Root);
    assert_eq!(Program::new(&stack).walk(BIAS + LEAF, STACK, 0xbad), expected);
}

#[test]
fn a_return_address_past_the_end_belongs_to_the_function_before() {
    let program = Program::new(&[BIAS + START + FUNCTION_BYTES]);
    assert_eq!(program.walk(BIAS + LEAF, STACK, 0), (vec![LEAF, START], End::Root));
}

#[test]
fn a_null_return_address_is_a_root() {
    assert_eq!(Program::new(&[0]).walk(BIAS + LEAF, STACK, 0), (vec![LEAF], End::Root));
}

#[test]
fn a_claim_to_be_the_root_is_overruled_where_the_stack_goes_on() {
    let expected = |first| (vec![first, START], End::Guessed);
    assert_eq!(Program::new(&[0, back_in(START)]).walk(BIAS + LEAF, STACK, 0), expected(LEAF));
    assert_eq!(Program::new(&[7, back_in(START)]).walk(BIAS + START, STACK, 0), expected(START));
}

#[test]
fn data_is_never_taken_for_a_caller() {
    let program = Program::new(&[STACK + 24, back_in(START), 0, 0, 0]);
    assert_eq!(program.walk(BIAS + LEAF, STACK, 0), (vec![LEAF, START], End::Guessed));
    let program = Program::new(&[0, STACK + 24, 0, 0, 0]);
    let expected = (vec![NO_INFORMATION], End::NoUnwindInfo);
    assert_eq!(program.walk(BIAS + NO_INFORMATION, STACK, STACK), expected);
}

#[test]
fn a_stack_that_ends_early_keeps_its_frames() {
    let walked = Program::new(&[back_in(LEAF)]).walk(BIAS + LEAF, STACK, 0);
    assert_eq!(walked, (vec![LEAF, LEAF], End::Unreadable));
}

#[test]
fn nonsense_in_the_tables_ends_the_walk() {
    let program = Program::new(&[back_in(STANDS_STILL), 0]);
    for function in [STANDS_STILL, LOOPING_EXPRESSION, UNKNOWN_OPCODE] {
        assert_eq!(program.walk(BIAS + function, STACK + 8, 0).1, End::BadUnwindInfo);
    }
}

#[test]
fn an_endless_stack_is_given_up() {
    let program = Program::new(&vec![back_in(LEAF); 1 << 21]);
    assert_eq!(program.walk(BIAS + LEAF, STACK, 0).1, End::TooDeep);
}

#[test]
fn a_slow_rule_that_never_reads_the_stack_is_given_up_sooner() {
    let (functions, end) = Program::new(&[]).walk(back_in(RETURNS_TO_ITSELF), STACK, 0);
    assert!(end == End::TooDeep && functions.len() < 10_000);
}

#[test]
fn generated_code_is_left_by_its_frame_pointer_and_marked() {
    let program = Program::new(&[7, back_in(LEAF), 0, back_in(START)]);
    assert_eq!(program.walk(0x9000, STACK, STACK + 16), (vec![0x9000, START], End::Guessed));
}

#[test]
fn with_no_frame_pointer_only_a_true_return_address_will_do() {
    let program = Program::new(&[7, BIAS + LEAF + 0x10, back_in(START)]);
    let expected = (vec![NO_INFORMATION, START], End::Guessed);
    assert_eq!(program.walk(BIAS + NO_INFORMATION, STACK, 0), expected);
    let expected = (vec![NO_INFORMATION], End::NoUnwindInfo);
    assert_eq!(Program::new(&[7, 8]).walk(BIAS + NO_INFORMATION, STACK, 0), expected);
}

#[test]
fn code_with_no_information_at_the_base_of_the_stack_is_the_root() {
    let mut program = Program::new(&[back_in(NO_INFORMATION), 0]);
    program.first_stack_pointer = Some(STACK + 16);
    assert_eq!(program.walk(BIAS + LEAF, STACK, 0), (vec![LEAF, NO_INFORMATION], End::Root));
}
