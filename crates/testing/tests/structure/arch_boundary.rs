//! Only the `arch` crate, and folders named `arch`, say anything about one processor.
//!
//! The check is by words, so it finds what is named, and not every assumption that is silently made.

use std::path::{Path, PathBuf};

use crate::workspace::{self, read};

const PROCESSORS: &[&str] = &["x86", "amd64", "aarch64", "arm64", "target_arch"];
const REGISTERS: &str = "rax rbx rcx rdx rsi rdi rbp rsp rip r8 r9 r10 r11 r12 r13 r14 r15 x29 x30";
const ASSEMBLY: &[&str] = &["asm", "global_asm", "naked_asm"];
/// The system calls that newer architectures lack.
const OLDER_CALLS: &str = "access alarm chmod chown creat dup2 epoll_create epoll_wait fork getdents \
                           link lstat mkdir mknod open pause pipe poll readlink rename rmdir select \
                           stat symlink time unlink vfork arch_prctl";
const PAGE_SIZES: &[&str] = &["4096", "4095", "0x1000", "0xfff", "16384", "65536"];

fn words(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// What a line names that is particular to a processor. A comment may say which processors are
/// supported, but one that names a register describes code that depends on it.
fn offence(line: &str) -> Option<&'static str> {
    let code = line.split("//").next().unwrap();
    let (lower_code, lower_line) = (code.to_lowercase(), line.to_lowercase());
    let is_in = |list: &str, word: &str| list.split_whitespace().any(|listed| listed == word);
    let is_number = |text: &str| text.trim_start().starts_with(|c: char| c.is_ascii_digit());
    let is_register = |word: &str| is_in(REGISTERS, word.strip_prefix("reg_").unwrap_or(word));
    let is_older_call =
        |word: &str| word.strip_prefix("SYS_").is_some_and(|it| is_in(OLDER_CALLS, it));
    let defines_call_number = code.split_once('=').is_some_and(|(name, value)| {
        is_number(value) && words(name).any(|word| word == "FUTEX" || word.starts_with("SYS_"))
    });
    let calls_by_number = code.split_once("syscall(").is_some_and(|(_, rest)| is_number(rest));
    if PROCESSORS.iter().any(|name| lower_code.contains(name)) {
        Some("a processor")
    } else if words(&lower_line).any(is_register) {
        Some("a register")
    } else if words(code).any(|word| ASSEMBLY.contains(&word) && code.contains(&format!("{word}!")))
    {
        Some("assembly")
    } else if words(code).any(is_older_call) || defines_call_number || calls_by_number {
        Some("a system call number")
    } else if lower_code.contains("page") && words(code).any(|word| PAGE_SIZES.contains(&word)) {
        Some("a page size")
    } else {
        None
    }
}

/// The Rust files below a folder, but for those in a folder named `arch` and files of tests.
fn portable_sources(folder: &Path) -> Vec<PathBuf> {
    let entries = workspace::entries(folder).into_iter();
    let sources = entries.flat_map(|path| match path.is_dir() {
        _ if path.ends_with("arch") || path.ends_with("tests.rs") => Vec::new(),
        true => portable_sources(&path),
        false => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then_some(path)),
    });
    sources.collect()
}

#[test]
fn nothing_outside_it_names_a_processor_or_its_parts() {
    let crates = workspace::crates().into_iter().filter(|(name, _)| name != "arch");
    let mut report = String::new();
    for path in crates.flat_map(|(_, folder)| portable_sources(&folder.join("src"))) {
        let name =
            path.strip_prefix(workspace::root().join("crates")).unwrap().display().to_string();
        let text = read(&path);
        // Tests may build their input for one processor.
        let product = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        for (line, number) in product.lines().zip(1..) {
            if let Some(what) = offence(line) {
                report += &format!("{name}:{number} names {what}: {}\n", line.trim());
            }
        }
    }
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn each_kind_of_offence_is_recognised() {
    for (line, expected) in [
        ("use crate::x86_64::Context;", Some("a processor")),
        ("if kind == R_X86_64_RELATIVE {", Some("a processor")),
        ("let value = context.gregs[REG_RIP];", Some("a register")),
        ("// Go keeps its goroutine in r14.", Some("a register")),
        ("unsafe { asm!(\"nop\") };", Some("assembly")),
        ("libc::SYS_vfork => true,", Some("a system call number")),
        ("const FUTEX: u16 = 202;", Some("a system call number")),
        ("libc::syscall(202, word)", Some("a system call number")),
        ("const PAGE_MASK: u64 = 0xfff;", Some("a page size")),
        ("const MAX_PATH: usize = 4096;", None),
        ("libc::SYS_openat => true,", None),
        ("//! Profiles a program on x86-64 Linux.", None),
    ] {
        assert_eq!(offence(line), expected, "{line}");
    }
}
