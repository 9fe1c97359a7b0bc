//! The JDKs, and the Java programs that run on each.

use std::sync::OnceLock;

use super::*;

pub const DEBIAN: &str = "/usr/lib/jvm/java-17-openjdk-amd64";

/// The home of Debian's JDK, or of one that `.ci/run` installs, if it is here.
pub fn jdk(version: u32) -> Option<String> {
    let home = match version {
        17 => DEBIAN.to_owned(),
        8 => format!("{SOURCES}/../target/peers/jdk8"),
        _ => format!("{SOURCES}/../target/peers/jdk{version}/lib/jvm"),
    };
    satisfied(installed(&format!("{home}/bin/javac"))).then_some(home)
}

pub fn jdks_from(oldest: u32) -> Vec<String> {
    [8, 11, 17, 21, 25].into_iter().filter(|&version| version >= oldest).filter_map(jdk).collect()
}

pub fn jdks() -> Vec<String> {
    jdks_from(0)
}

/// The folder of the compiled programs.
pub fn classes() -> &'static str {
    static FOLDER: OnceLock<String> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = format!("{}/java-classes", env!("CARGO_TARGET_TMPDIR"));
        let sources = [
            "Work",
            "BusySite",
            "Spin",
            "Budget",
            "Api",
            "Heap",
            "PythonHost",
            "Waits",
            "one/profiler/AsyncProfiler",
        ]
        .map(|name| format!("{SOURCES}/programs/java/{name}.java"));
        let javac = format!("{DEBIAN}/bin/javac");
        let words = [&javac, "--release", "8", "-Xlint:all", "-Werror", "-d", &folder];
        Folder::new()
            .run(&[&words[..], &sources.each_ref().map(String::as_str)].concat())
            .success();
        folder
    })
}

/// A C program that embeds Debian's JVM.
pub fn host() -> String {
    let (include, library) = (format!("-I{DEBIAN}/include"), format!("{DEBIAN}/lib/server"));
    super::program_with(
        "java_host",
        &format!(
            "gcc {include} {include}/linux -L{library} -Wl,-rpath,{library},--no-as-needed -ljvm"
        ),
    )
}

/// The command that has `Work` take these steps.
pub fn java(home: &str, flags: &[&str], steps: &[&str]) -> Vec<String> {
    java_class(home, flags, "Work", steps)
}

pub fn java_class(home: &str, flags: &[&str], class: &str, steps: &[&str]) -> Vec<String> {
    let words = [&[&*format!("{home}/bin/java"), "-cp", classes()], flags, &[class], steps]
        .map(|words| words.iter().map(|word| word.to_string()).collect::<Vec<_>>());
    words.concat()
}

/// A JFR file's events, as a JDK prints them.
pub fn jfr_print(folder: &Folder, home: &str, file: &str) -> String {
    let print = [&format!("{home}/bin/jfr"), "print", "--stack-depth", "64", file];
    folder.run(&print).success().stdout
}

/// How many of the printed events have all these texts.
pub fn count_events(printed: &str, texts: &[&str]) -> f64 {
    let has_all = |event: &&str| texts.iter().all(|text| event.contains(text));
    printed.split("\n}").filter(has_all).count() as f64
}

/// How many execution samples of a JFR file have this text.
pub fn jfr_events(folder: &Folder, home: &str, file: &str, frame: &str) -> f64 {
    count_events(&jfr_print(folder, home, file), &["jdk.ExecutionSample {", frame])
}
