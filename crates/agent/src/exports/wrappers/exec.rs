//! The calls that start another program. libc's inner calls bypass any wrapper, so each member of
//! the family needs its own.

use core::ffi::{c_char, c_int, c_void};

use libc::{AT_FDCWD, pid_t};

use super::interpose;
use crate::arch::gather_arguments;
use crate::lifecycle::exec::{self, Request};
use crate::loader::{Array, Strings, environ, next};

type Spawn = unsafe extern "C" fn(
    *mut pid_t,
    *const c_char,
    *const c_void,
    *const c_void,
    Array,
    Array,
) -> c_int;

/// # Safety
/// As for `execve`.
unsafe extern "C" fn by_path(path: *const c_char, arguments: Array, variables: Array) -> c_int {
    let real = next!(execve: fn(*const c_char, Array, Array) -> c_int);
    let request = Request { folder: Some(AT_FDCWD), path, arguments, variables };
    // SAFETY: as the caller promises.
    unsafe { request.exec(|variables| real(path, arguments, variables)) }
}

/// # Safety
/// As for `execvpe`.
unsafe extern "C" fn by_name(path: *const c_char, arguments: Array, variables: Array) -> c_int {
    let real = next!(execvpe: fn(*const c_char, Array, Array) -> c_int);
    let request = Request { folder: None, path, arguments, variables };
    // SAFETY: as the caller promises.
    unsafe { request.exec(|variables| real(path, arguments, variables)) }
}

/// What a function of the `posix_spawn` family gives for the child.
#[derive(Clone, Copy)]
enum Handle {
    Pid,
    Descriptor,
}

/// # Safety
/// As for `posix_spawn`.
unsafe fn spawn(
    real: Spawn,
    request: Request,
    (child, handle): (*mut c_int, Handle),
    actions: *const c_void,
    attributes: *const c_void,
) -> c_int {
    let mut own_child = 0;
    // With no place for a descriptor, libc leaves none open.
    let child =
        if child.is_null() && matches!(handle, Handle::Pid) { &raw mut own_child } else { child };
    // SAFETY: as the caller promises; libc has stored the child's handle if it returns 0.
    unsafe {
        request.spawn(|variables| {
            match real(child, request.path, actions, attributes, request.arguments, variables) {
                0 => Ok(child.as_ref().and_then(|&child| match handle {
                    Handle::Pid => Some(child as u32),
                    Handle::Descriptor => exec::pid_behind(child),
                })),
                // This libc has no such function.
                -1 => Err(libc::ENOSYS),
                error => Err(error),
            }
        })
    }
}

interpose! {
    fn execve(path: *const c_char, arguments: Array, variables: Array) -> c_int = |_, _| {
        // SAFETY: the arguments are those of `execve`.
        unsafe { by_path(path, arguments, variables) }
    };

    fn execvpe(name: *const c_char, arguments: Array, variables: Array) -> c_int = |_, _| {
        // SAFETY: the arguments are those of `execvpe`.
        unsafe { by_name(name, arguments, variables) }
    };

    fn execv(path: *const c_char, arguments: Array) -> c_int = |_, _| {
        // SAFETY: the arguments are those of `execv`.
        unsafe { by_path_inheriting(path, arguments) }
    };

    fn execvp(name: *const c_char, arguments: Array) -> c_int = |_, _| {
        // SAFETY: the arguments are those of `execvp`.
        unsafe { by_name_inheriting(name, arguments) }
    };

    fn fexecve(file: c_int, arguments: Array, variables: Array) -> c_int = |forward, real| {
        if variables.is_null() {
            return forward(); // an error for this call alone
        }
        let request = Request { folder: Some(file), path: c"".as_ptr(), arguments, variables };
        // SAFETY: the program holds its arguments still, and only the environment is replaced.
        unsafe { request.exec(|variables| real(file, arguments, variables)) }
    };

    fn execveat(
        folder: c_int, path: *const c_char, arguments: Array, variables: Array, flags: c_int,
    ) -> c_int = |_, real| {
        let request = Request { folder: Some(folder), path, arguments, variables };
        // SAFETY: the program holds its arguments still, and only the environment is replaced.
        unsafe { request.exec(|variables| real(folder, path, arguments, variables, flags)) }
    };

    fn posix_spawn(
        child: *mut pid_t, path: *const c_char, actions: *const c_void, attributes: *const c_void,
        arguments: Array, variables: Array,
    ) -> c_int = |_, real| {
        let request = Request { folder: Some(AT_FDCWD), path, arguments, variables };
        // SAFETY: the arguments are those of `posix_spawn`.
        unsafe { spawn(real, request, (child, Handle::Pid), actions, attributes) }
    };

    fn posix_spawnp(
        child: *mut pid_t, path: *const c_char, actions: *const c_void, attributes: *const c_void,
        arguments: Array, variables: Array,
    ) -> c_int = |_, real| {
        let request = Request { folder: None, path, arguments, variables };
        // SAFETY: the arguments are those of `posix_spawnp`.
        unsafe { spawn(real, request, (child, Handle::Pid), actions, attributes) }
    };

    fn pidfd_spawn(
        child: *mut c_int, path: *const c_char, actions: *const c_void, attributes: *const c_void,
        arguments: Array, variables: Array,
    ) -> c_int = |_, real| {
        let request = Request { folder: Some(AT_FDCWD), path, arguments, variables };
        // SAFETY: the arguments are those of `pidfd_spawn`.
        unsafe { spawn(real, request, (child, Handle::Descriptor), actions, attributes) }
    };

    fn pidfd_spawnp(
        child: *mut c_int, path: *const c_char, actions: *const c_void, attributes: *const c_void,
        arguments: Array, variables: Array,
    ) -> c_int = |_, real| {
        let request = Request { folder: None, path, arguments, variables };
        // SAFETY: the arguments are those of `pidfd_spawnp`.
        unsafe { spawn(real, request, (child, Handle::Descriptor), actions, attributes) }
    };

    fn system(command: *const c_char) -> c_int = |forward, _| exec::through_shell(forward);

    fn popen(command: *const c_char, mode: *const c_char) -> *mut c_void =
        |forward, _| exec::through_shell(forward);
}

/// # Safety
/// As for `execv`.
unsafe extern "C" fn by_path_inheriting(path: *const c_char, arguments: Array) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { by_path(path, arguments, environ()) }
}

/// # Safety
/// As for `execvp`.
unsafe extern "C" fn by_name_inheriting(name: *const c_char, arguments: Array) -> c_int {
    // SAFETY: as the caller promises.
    unsafe { by_name(name, arguments, environ()) }
}

/// # Safety
/// As for `execv`, and an environment must follow the null that ends the arguments.
unsafe extern "C" fn by_path_with_trailing_environment(
    path: *const c_char,
    arguments: Array,
) -> c_int {
    // SAFETY: as the caller promises.
    unsafe {
        let count = Strings::trusted(arguments).iter().count();
        by_path(path, arguments, *arguments.add(count + 1).cast())
    }
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn execl() {
    gather_arguments!(by_path_inheriting)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn execlp() {
    gather_arguments!(by_name_inheriting)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
#[unsafe(naked)]
unsafe extern "C" fn execle() {
    gather_arguments!(by_path_with_trailing_environment)
}

/// Lets a program that links to AddressSanitizer start behind the agent, also when it was run by
/// a call that no wrapper saw.
#[cfg_attr(not(test), unsafe(no_mangle))]
extern "C" fn __asan_default_options() -> *const c_char {
    softstep_launch::environment::ASAN_ANY_ORDER.as_ptr()
}
