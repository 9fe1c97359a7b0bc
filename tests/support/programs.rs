//! Compiling the C programs, once, to a place where any user can run them.

use std::fs::{self, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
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
    let source = format!("{SOURCES}/programs/{name}.c");
    let name = name.rsplit('/').next().unwrap();
    let mut hasher = DefaultHasher::new();
    let texts =
        [&source, &format!("{SOURCES}/programs/burn.h")].map(|path| fs::read(path).unwrap());
    (texts, compiler, FLAGS).hash(&mut hasher);

    let user = rustix::process::geteuid().as_raw();
    let cache = std::env::temp_dir().join(format!("softstep-tests-{user}"));
    fs::create_dir_all(&cache).unwrap();
    assert_eq!(cache.symlink_metadata().unwrap().uid(), user, "{cache:?} is another user's");
    let home = cache.join(format!("{:016x}", hasher.finish()));
    if !home.exists() {
        let staged = tempfile::tempdir_in(&cache).unwrap();
        let built = staged.path().join(name);
        let mut words = compiler.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(FLAGS.split(' '));
        let output = command.args(words).arg(source).arg("-o").arg(&built).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        for path in [&cache, staged.path(), &built] {
            fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
        }
        // This fails if another test got there first, and that copy is as good.
        let _ = fs::rename(&staged, &home);
    }
    home.join(name).to_str().unwrap().to_owned()
}
