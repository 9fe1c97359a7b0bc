//! What the packages hold. Building and installing them is slow, and is left to `packaging/check`.

use std::fs;
use std::path::Path;

use crate::support::*;

/// Every file below a folder, by way of links too, as paths from `base`.
fn files_in(base: &Path, folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(base.join(folder)).unwrap();
    let paths = entries.map(|entry| folder.join(entry.unwrap().file_name()));
    let files = |path: &Path| match base.join(path).is_dir() {
        true => files_in(base, path),
        false => vec![path.display().to_string()],
    };
    paths.flat_map(|path| files(&path)).collect()
}

#[test]
fn packaged_crates_hold_what_they_take_from_outside_their_folders() {
    for (name, folders, files) in [
        ("formats", &["viewer"][..], &[][..]),
        (
            "embed",
            &["sources", "bindings/c", "bindings/gperftools", "bindings/ruby/lib"],
            &["bindings/python/softstep/__init__.py", "bindings/python/vmprof/__init__.py"],
        ),
        ("cli", &[], &["LICENSE-APACHE", "LICENSE-MIT", "README.md"]),
    ] {
        let base = Path::new(SOURCES).join("../crates").join(name);
        let manifest = format!("--manifest-path={}/Cargo.toml", base.display());
        let list = [env!("CARGO"), "package", "--list", "--allow-dirty", "--offline", &manifest];
        let listed = Folder::new().run(&list).success().stdout;
        let inside = folders.iter().flat_map(|folder| files_in(&base, Path::new(folder)));
        for file in inside.chain(files.iter().map(|&file| file.into())) {
            assert!(listed.lines().any(|line| line == file), "softstep-{name} lacks {file}");
        }
    }
}

#[test]
fn the_gem_has_the_version_of_the_command() {
    let gemspec = fs::read_to_string(format!("{SOURCES}/../bindings/ruby/softstep.gemspec"));
    let line = concat!("spec.version = \"", env!("CARGO_PKG_VERSION"), "\"");
    assert!(gemspec.unwrap().contains(line), "the gemspec should say {line}");
}

#[test]
fn the_python_package_finds_the_command_where_pip_puts_it() {
    need!(installed("/usr/bin/python3"));
    for packages in ["prefix/lib/python3.11/site-packages", "prefix"] {
        let folder = Folder::new();
        // This copy of the agent is left with no recorder of its own, like the wheel's.
        folder.softstep(&["library", "python", "--into", "written"]).success();
        fs::create_dir_all(folder.path(packages)).unwrap();
        fs::create_dir_all(folder.path("prefix/bin")).unwrap();
        let package = folder.path(packages).join("softstep");
        fs::rename(folder.path("written/python/softstep"), &package).unwrap();
        fs::rename(folder.path("written/softstep"), folder.path("prefix/bin/softstep")).unwrap();
        fs::write(package.join("libsoftstep.so"), softstep_embed::AGENT).unwrap();

        let program = format!("{SOURCES}/../packaging/programs/burn.py");
        let search = format!("PYTHONPATH={packages}");
        let run = folder.run(&["env", "PATH=/nonexistent", &search, "/usr/bin/python3", &program]);
        let used_ms = run.success().stdout.trim().parse().unwrap();
        fs::rename(folder.path("python.softstep"), folder.path("out.softstep")).unwrap();
        let in_burn = folder.profile().ms_where(|stack| stack.iter().any(|name| *name == "burn"));
        assert_between("ms in burn", in_burn, 333.0..=used_ms, 15.0);
    }
}
