//! PHP, as a command and inside a server.

use super::WaitHint::{AskCaller, Child, Lock, Peer, Sleep, Work};
use super::{COMPILING, Conventions, GARBAGE_COLLECTION, Patterns, is_system_file};
use crate::model::{Function, Language};

pub static PHP: Conventions = Conventions {
    language: Language::PHP,
    stand_in: "[PHP runtime]",
    modules: MODULES,
    native_functions: Patterns::NONE,
    allocators: ALLOCATORS,
    is_plumbing: |_, _| false,
    plain_names: &[(COLLECTOR, GARBAGE_COLLECTION), (COMPILER, COMPILING)],
    library,
    housekeeping: Patterns::NONE,
    scheduler: Patterns::NONE,
    waits: &[
        (Patterns(&["sleep", "usleep", "time_nanosleep", "time_sleep_until"]), Sleep),
        (Patterns(&["flock", "SplFileObject::flock", "sem_acquire", "session_start"]), Lock),
        (Patterns(&["stream_socket_accept", "socket_accept", "msg_receive"]), Work),
        (CHILDREN, Child),
        (PEERS, Peer),
        (Patterns(&["stream_select", "socket_select", "fread", "fgets", "fwrite"]), AskCaller),
    ],
};

const MODULES: Patterns =
    Patterns(&["php", "php8*", "php-fpm*", "php-cgi*", "lsphp*", "libphp*", "opcache.so"]);

const ALLOCATORS: Patterns = Patterns(&["__zend_malloc", "__zend_calloc", "__zend_realloc"]);

const COLLECTOR: Patterns = Patterns(&["zend_gc_collect_cycles"]);

/// A stripped build still exports the first four.
const COMPILER: Patterns = Patterns(&[
    "compile_file",
    "compile_string",
    "zend_optimize_script",
    "zend_jit_script",
    "zend_jit_op_array",
    "zend_real_jit_func",
    "zend_jit_compile_*",
    "cache_script_in_shared_memory",
]);

const CHILDREN: Patterns =
    Patterns(&["proc_close", "pclose", "exec", "system", "passthru", "shell_exec", "pcntl_wait*"]);

const PEERS: Patterns = Patterns(&[
    "PDO::*",
    "PDOStatement::*",
    "mysqli*",
    "pg_*",
    "Redis::*",
    "Memcached::*",
    "SoapClient::*",
    "curl_exec",
    "curl_multi_select",
    "fsockopen",
    "stream_socket_client",
    "stream_socket_recvfrom",
    "socket_connect",
    "socket_read",
    "socket_recv*",
    "gethostby*",
    "dns_get_record",
]);

fn library<'a>(_: &'a Function, file: Option<&'a str>) -> Option<&'a str> {
    // A function that is written in C has no file.
    let Some(file) = file else { return Some("PHP's built-in functions") };
    let Some((_, path)) = file.rsplit_once("/vendor/") else {
        return is_system_file(file).then_some("PHP's installed libraries");
    };
    // Composer's packages are in `vendor/OWNER/NAME/`, and its own files lie less deep.
    let end = path.match_indices('/').take(2).last();
    Some(end.map_or("composer", |(end, _)| &path[..end]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_is_named_as_composer_names_it() {
        let function = Function::marker("any");
        for (file, expected) in [
            ("/srv/shop/vendor/twig/twig/src/Lexer.php", Some("twig/twig")),
            ("/srv/shop/vendor/composer/ClassLoader.php", Some("composer")),
            ("/srv/shop/vendor/autoload.php", Some("composer")),
            ("/usr/share/php/Psr/Log/NullLogger.php", Some("PHP's installed libraries")),
            ("/var/www/html/src/Vendor.php", None),
        ] {
            assert_eq!(library(&function, Some(file)), expected, "{file}");
        }
    }
}
