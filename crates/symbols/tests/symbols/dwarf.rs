use std::process::Command;

use crate::support::*;

fn check_c(script: &str) {
    let build = Build::new(script);
    let named = name(&build.open(), &[call_to(&build.path("app"), "<rand")]);
    assert_call_to_rand(&named.frames[0]);
    assert_eq!(named.advice, None);
}

#[test]
fn gcc_in_each_encoding() {
    for flags in [
        "-gdwarf-5",
        "-gdwarf-4",
        "-g -gz=zlib",
        "-g -no-pie",
        "-g -gsplit-dwarf",
        "-g -flto -fno-inline-functions -rdynamic",
    ] {
        check_c(&format!("gcc -O2 {flags} $S/sample.c -o app"));
    }
    check_c("gcc -O2 -g $S/sample.c -o app; objcopy --compress-debug-sections=zstd app");
}

#[test]
fn clang_whole_and_split() {
    if have("clang") && have("llvm-dwp") {
        check_c("clang -O2 -g $S/sample.c -o app");
        let split = "clang -O2 -g -gsplit-dwarf -c $S/sample.c; clang sample.o -o app";
        check_c(split);
        check_c(&format!("{split}; llvm-dwp sample.dwo -o app.dwp; rm sample.dwo"));
    }
}

#[test]
fn entries_shared_by_dwz() {
    if have("dwz") {
        check_c(
            "gcc -O2 -g $S/sample.c -o app; cp app twin; dwz -m common -M common app twin; test -s common",
        );
    }
}

#[test]
fn cpp_names_are_qualified_with_or_without_a_linkage_name() {
    for compiler in ["g++", "clang++"].into_iter().filter(|compiler| have(compiler)) {
        let build = Build::new(&format!("{compiler} -O2 -g $S/sample.cpp -o app"));
        let frames = &name(&build.open(), &[call_to(&build.path("app"), "<rand")]).frames[0];
        let local = "shapes::(anonymous namespace)::Local::roll";
        assert_eq!(names(frames), [local, "shapes::Box<int>::area", "shapes::measure"]);
        assert_eq!(frames[2].linkage_name.as_deref(), Some("_ZN6shapes7measureEiPKc"));
    }
}

#[test]
fn rust_names_in_both_manglings() {
    for flag in ["", "-C symbol-mangling-version=v0"] {
        let build = Build::new(&format!("rustc -O -g {flag} $S/sample.rs -o app"));
        let outer =
            extent_where(&build.path("app"), "--defined-only", |name| name.contains("4work5outer"));
        let named = name(&build.open(), &outer.collect::<Vec<_>>());
        let inlined = ["sample::work::inner", "sample::work::outer"];
        assert!(named.frames.iter().any(|frames| names(frames) == inlined), "{named:?}");
    }
}

#[test]
fn every_byte_has_the_lines_and_discriminators_that_llvm_gives_it() {
    if !have("llvm-symbolizer") {
        return;
    }
    let build = Build::new("gcc -O2 -g $S/sample.c -o app");
    let app = build.path("app");
    let addresses: Vec<u64> = extent(&app, "main").chain(extent(&app, "hidden")).collect();
    let listing = output(
        Command::new("llvm-symbolizer")
            .args(["--output-style=GNU", "--obj"])
            .arg(&app)
            .args(addresses.iter().map(|address| format!("{address:#x}"))),
    );
    let mut ours = String::new();
    for frame in name(&build.open(), &addresses).frames.iter().flatten() {
        ours += &format!("{}\n{}:{}", frame.name, frame.file.as_ref().unwrap(), frame.line);
        ours += &match frame.discriminator {
            0 => "\n".to_owned(),
            number => format!(" (discriminator {number})\n"),
        };
    }
    assert!(ours.contains("discriminator"));
    assert_eq!(ours, listing);
}
