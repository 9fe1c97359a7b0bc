//! Works out which of the agent's calls a seccomp filter would refuse, by running the filter on
//! each. Where an argument is not known both branches are followed, and all must allow the call.

use libc::{
    BPF_A, BPF_ABS, BPF_ALU, BPF_AND, BPF_IMM, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JMP,
    BPF_JSET, BPF_LD, BPF_LDX, BPF_MEM, BPF_MISC, BPF_OR, BPF_RET, BPF_ST, BPF_STX, BPF_X,
    sock_filter,
};

use super::calls::Call;

/// Past either limit a call counts as refused. Real filters fork a few times at most.
const MAX_STEPS: u32 = 1 << 16;
const MAX_FORK_DEPTH: u32 = 16;

/// The set of calls that `filter` may do anything with but allow.
pub fn refusals(filter: &[sock_filter]) -> u64 {
    let refused = Call::ALL.iter().filter(|&&call| {
        Run { filter, call, steps: 0 }.allows(0, Machine::default(), 0) != Some(true)
    });
    refused.fold(0, |set, call| set | call.bit())
}

/// The filter's registers; `None` is a value that is not known.
#[derive(Clone, Copy, Default)]
struct Machine {
    a: Option<u32>,
    x: Option<u32>,
    memory: [Option<u32>; 16],
}

struct Run<'a> {
    filter: &'a [sock_filter],
    call: Call,
    steps: u32,
}

impl Run<'_> {
    /// A word of `struct seccomp_data`.
    fn input(&self, offset: u32) -> Option<u32> {
        match offset {
            0 => Some(self.call.number()),
            4 => Some(softstep_arch::system_call::AUDIT_ARCH),
            16..64 => {
                let argument = self.call.argument((offset as usize - 16) / 8)?;
                Some((argument >> (offset % 8 * 8)) as u32)
            }
            _ => None,
        }
    }

    fn allows(&mut self, mut next: usize, mut machine: Machine, depth: u32) -> Option<bool> {
        while self.steps < MAX_STEPS && depth < MAX_FORK_DEPTH {
            self.steps += 1;
            let &sock_filter { code, jt, jf, k } = self.filter.get(next)?;
            next += 1;
            let code = u32::from(code);
            let (class, operation) = (code & 0x07, code & 0xf0);
            let operand = if code & BPF_X == 0 { Some(k) } else { machine.x };
            match class {
                BPF_LD | BPF_LDX => {
                    let value = match code & 0xe0 {
                        BPF_ABS => self.input(k),
                        BPF_IMM => Some(k),
                        BPF_MEM => *machine.memory.get(k as usize)?,
                        _ => None,
                    };
                    *if class == BPF_LD { &mut machine.a } else { &mut machine.x } = value;
                }
                BPF_ST => *machine.memory.get_mut(k as usize)? = machine.a,
                BPF_STX => *machine.memory.get_mut(k as usize)? = machine.x,
                BPF_MISC if operation == 0 => machine.x = machine.a,
                BPF_MISC => machine.a = machine.x,
                BPF_ALU => {
                    machine.a = machine.a.zip(operand).and_then(|(a, b)| compute(operation, a, b));
                }
                BPF_JMP if operation == BPF_JA => next += k as usize,
                BPF_JMP => {
                    let (taken, not_taken) = (next + usize::from(jt), next + usize::from(jf));
                    next = match machine.a.zip(operand) {
                        Some((a, b)) if holds(operation, a, b)? => taken,
                        Some(_) => not_taken,
                        None if self.allows(taken, machine, depth + 1)? => not_taken,
                        None => return Some(false),
                    };
                }
                BPF_RET => {
                    let verdict = if code & BPF_A == 0 { k } else { machine.a? };
                    let action = verdict & libc::SECCOMP_RET_ACTION_FULL;
                    return Some(
                        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG].contains(&action),
                    );
                }
                _ => return None,
            }
        }
        None
    }
}

fn compute(operation: u32, a: u32, b: u32) -> Option<u32> {
    match operation {
        BPF_AND => Some(a & b),
        BPF_OR => Some(a | b),
        libc::BPF_XOR => Some(a ^ b),
        libc::BPF_ADD => Some(a.wrapping_add(b)),
        libc::BPF_SUB => Some(a.wrapping_sub(b)),
        libc::BPF_LSH => a.checked_shl(b),
        libc::BPF_RSH => a.checked_shr(b),
        _ => None,
    }
}

fn holds(comparison: u32, a: u32, b: u32) -> Option<bool> {
    match comparison {
        BPF_JEQ => Some(a == b),
        BPF_JGT => Some(a > b),
        BPF_JGE => Some(a >= b),
        BPF_JSET => Some(a & b != 0),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOW: sock_filter = step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0);
    const KILL: sock_filter = step(BPF_RET, libc::SECCOMP_RET_KILL_PROCESS, 0, 0);

    const fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
        sock_filter { code: code as u16, jt, jf, k }
    }
    fn load(offset: u32) -> sock_filter {
        step(BPF_LD | BPF_ABS, offset, 0, 0)
    }
    fn unless_equal_skip(value: i64, count: u8) -> sock_filter {
        step(BPF_JMP | BPF_JEQ, value as u32, 0, count)
    }
    fn allowed_by(filter: &[sock_filter]) -> Vec<Call> {
        let refused = refusals(filter);
        Call::ALL.iter().copied().filter(|call| refused & call.bit() == 0).collect()
    }

    #[test]
    fn a_deny_list_refuses_only_what_it_names() {
        let filter = [load(0), unless_equal_skip(libc::SYS_perf_event_open, 1), KILL, ALLOW];
        assert_eq!(refusals(&filter), Call::PerfOpen.bit());
    }

    #[test]
    fn an_allow_list_refuses_all_else() {
        let filter = [load(0), unless_equal_skip(libc::SYS_rt_sigreturn, 1), ALLOW, KILL];
        assert_eq!(allowed_by(&filter), [Call::SignalReturn]);
    }

    #[test]
    fn a_fixed_argument_is_judged_by_its_value() {
        let writes = step(BPF_JMP | BPF_JSET, libc::O_RDWR as u32, 0, 1);
        let filter =
            [load(0), unless_equal_skip(libc::SYS_openat, 3), load(32), writes, KILL, ALLOW];
        assert_eq!(refusals(&filter), Call::OpenWrite.bit());
    }

    #[test]
    fn an_unknown_argument_that_could_be_refused_is() {
        let is_close = unless_equal_skip(libc::SYS_close, 3);
        let filter = [load(0), is_close, load(16), unless_equal_skip(7, 1), KILL, ALLOW];
        assert_eq!(refusals(&filter), Call::Close.bit());
    }

    #[test]
    fn a_filter_that_runs_off_its_end_refuses_everything() {
        assert_eq!(allowed_by(&[load(0)]), []);
    }
}
