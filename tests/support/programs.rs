//! Compiling the C programs, once, to a place where any user can run them.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;

/// The folder of the tests.
pub const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests");

const FLAGS: &str =
    "-O2 -g -fomit-frame-pointer -fno-optimize-sibling-calls -pthread -Wall -Wextra";

/// The path of `programs/NAME.c`, compiled.
pub fn program(name: &str) -> String {
    program_with(name, "gcc")
}

/// The path that `softstep library NAME` prints.
pub fn library(name: &str) -> String {
    let output = Command::new(super::SOFTSTEP).args(["library", name]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// A program that is linked to that library, which `-l` knows as `short_name`.
pub fn program_linked_to(name: &str, library_name: &str, short_name: &str) -> String {
    let library = library(library_name);
    let (folder, _) = library.rsplit_once('/').unwrap();
    program_with(
        name,
        &format!("gcc -I{folder} -L{folder} -Wl,-rpath,{folder},--no-as-needed -l{short_name}"),
    )
}

/// `program`, by another compiler or with more flags.
pub fn program_with(name: &str, compiler: &str) -> String {
    compile(Path::new(&format!("{SOURCES}/programs/{name}.c")), compiler)
}

/// Runs the compiler on `source`, and returns what it printed.
fn run_compiler(compiler: &str, source: &Path, flags: &[&str]) -> Vec<u8> {
    let mut words = compiler.split(' ');
    let mut command = Command::new(words.next().unwrap());
    let output =
        command.args(FLAGS.split(' ')).args(words).arg(source).args(flags).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// The cache is shared by every run and checkout, so its key has all that a program is made from.
fn compile(source: &Path, compiler: &str) -> String {
    // This has every header, the compiler's version, and the paths, which the program will hold.
    let preprocessed = run_compiler(compiler, source, &["-E", "-dD"]);
    let mut hasher = DefaultHasher::new();
    (preprocessed, fs::read(source).unwrap(), compiler, FLAGS).hash(&mut hasher);

    let user = rustix::process::geteuid().as_raw();
    let cache = std::env::temp_dir().join(format!("softstep-tests-{user}"));
    fs::create_dir_all(&cache).unwrap();
    assert_eq!(cache.symlink_metadata().unwrap().uid(), user, "{cache:?} is another user's");
    let (home, name) =
        (cache.join(format!("{:016x}", hasher.finish())), source.file_stem().unwrap());
    if !home.exists() {
        let staged = tempfile::tempdir_in(&cache).unwrap();
        let built = staged.path().join(name);
        run_compiler(compiler, source, &["-o", built.to_str().unwrap()]);
        for path in [&cache, staged.path(), &built] {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        // This fails if another test got there first, and that copy is as good.
        let _ = fs::rename(&staged, &home);
    }
    home.join(name).to_str().unwrap().to_owned()
}

#[test]
fn a_cached_program_is_never_another_checkout_s_or_an_older_header_s() {
    let (one, other) = (super::Folder::new(), super::Folder::new());
    for (folder, word) in [(&one, "old"), (&other, "old"), (&other, "new")] {
        folder.write("word.h", format!("#define WORD \"{word}\"\n"));
        let main = "int main(void) { return fputs(__FILE__ \" \" WORD, stdout) < 0; }";
        folder.write("main.c", format!("#include <stdio.h>\n#include \"word.h\"\n{main}\n"));
        let source = folder.path("main.c");
        let program = compile(&source, "gcc");
        assert_eq!(
            folder.run(&[&program]).success().stdout,
            format!("{} {word}", source.display())
        );
        assert_eq!(compile(&source, "gcc"), program);
    }
}
