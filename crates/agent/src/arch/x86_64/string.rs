//! The routines that the compiler calls by name. The agent has its own, because libc's can be
//! replaced by the program or a sanitizer with ones that are not fit for a signal handler.

macro_rules! routine {
    ($name:literal, $($line:literal),*) => {
        core::arch::global_asm!(
            concat!(".pushsection .text.", $name, ",\"ax\",@progbits"),
            concat!(".globl ", $name),
            concat!(".hidden ", $name),
            concat!(".type ", $name, ",@function"),
            concat!($name, ":"),
            ".cfi_startproc",
            $($line,)*
            ".cfi_endproc",
            concat!(".size ", $name, ", . - ", $name),
            ".popsection",
        );
    };
}

routine!("memcpy", "mov rax, rdi", "mov rcx, rdx", "rep movsb", "ret");
routine!(
    "memset",
    "mov r8, rdi",
    "mov eax, esi",
    "mov rcx, rdx",
    "rep stosb",
    "mov rax, r8",
    "ret"
);
routine!(
    "memmove",
    "mov rax, rdi",
    "cmp rdi, rsi",
    "jbe memcpy",
    "2: sub rdx, 1",
    "jb 3f",
    "mov cl, [rsi + rdx]",
    "mov [rdi + rdx], cl",
    "jmp 2b",
    "3: ret"
);
routine!(
    "memcmp",
    "xor eax, eax",
    "xor ecx, ecx",
    "2: cmp rcx, rdx",
    "je 3f",
    "movzx eax, byte ptr [rdi + rcx]",
    "movzx r8d, byte ptr [rsi + rcx]",
    "inc rcx",
    "sub eax, r8d",
    "jz 2b",
    "3: ret"
);
routine!("bcmp", "jmp memcmp");
routine!("strlen", "mov rax, -1", "2: inc rax", "cmp byte ptr [rdi + rax], 0", "jne 2b", "ret");
