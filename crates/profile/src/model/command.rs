//! A command line, cut down to the program and what it was given to work on.

use super::definitions::{Image, file_name};

/// The most characters in a brief command.
const WIDTH: usize = 60;

/// What follows one of these files is that program's own arguments.
const SCRIPTS: [&str; 12] =
    ["py", "pyz", "rb", "ru", "jar", "js", "mjs", "ts", "php", "pl", "lua", "sh"];
const SOURCES: [&str; 16] = [
    "c", "cc", "cpp", "cxx", "c++", "C", "S", "m", "mm", "cu", "f90", "rs", "go", "java", "kt",
    "scala",
];

/// Options whose value says more than any file does: every Rust library is built from `lib.rs`.
const NAMING_OPTIONS: [&str; 1] = ["--crate-name"];
/// Options whose value is a file or a list of files, but not the subject.
const OTHER_FILE_OPTIONS: [&str; 7] =
    ["-cp", "-classpath", "--class-path", "--module-path", "-r", "-include", "-dumpbase-ext"];

impl Image {
    /// The program, and the arguments that tell most about this run of it, as in `cc1plus big.cpp`.
    pub fn brief_command(&self) -> String {
        brief(&self.command)
    }
}

fn brief(command: &[String]) -> String {
    let program = Image::program_of(command);
    let arguments = Vec::from_iter(command.iter().skip(1).map(String::as_str));
    let join = |words: &[&str]| {
        let words = words.iter().filter(|word| !word.is_empty()).take(WIDTH);
        words.fold(program.to_owned(), |text, word| format!("{text} {:.200}", without_folder(word)))
    };
    let is_too_long = |text: &String| text.chars().nth(WIDTH).is_some();
    let whole = Some(join(&arguments)).filter(|text| !is_too_long(text));
    match whole.unwrap_or_else(|| join(subject(program, &arguments))) {
        text if is_too_long(&text) => format!("{text:.0$}…", WIDTH - 1),
        text => text,
    }
}

/// The arguments that say what a long command works on.
fn subject<'a, 'b>(program: &str, arguments: &'a [&'b str]) -> &'a [&'b str] {
    let option_before = |at: usize| at.checked_sub(1).map_or("", |before| arguments[before]);
    let operands = || {
        let is_operand = |&at: &usize| {
            !arguments[at].starts_with('-') && !OTHER_FILE_OPTIONS.contains(&option_before(at))
        };
        (0..arguments.len()).filter(is_operand)
    };
    let value_of = |options: &[&str]| operands().find(|&at| options.contains(&option_before(at)));
    let file_of = |extensions: &[&str]| {
        operands().find(|&at| {
            arguments[at].rsplit_once('.').is_some_and(|(_, end)| extensions.contains(&end))
        })
    };
    let only = |at: usize| &arguments[at..=at];
    let from = |at: usize| &arguments[at..];
    let module = value_of(&["-m"]).filter(|_| program.starts_with("py"));
    let script = [module, file_of(&SCRIPTS)].into_iter().flatten().min();
    (value_of(&NAMING_OPTIONS).map(only))
        .or_else(|| script.map(from))
        .or_else(|| file_of(&SOURCES).map(only))
        .or_else(|| value_of(&["-o"]).map(only))
        .or_else(|| operands().next().map(from))
        .unwrap_or(arguments)
}

/// The file's name if the word is an absolute path. A relative one is short, and its folder counts.
fn without_folder(word: &str) -> &str {
    let is_path = word.starts_with('/') && !word.contains(' ');
    Some(file_name(word)).filter(|name| is_path && !name.is_empty()).unwrap_or(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_command_keeps_what_it_works_on() {
        let filler = "-Wall -Wextra -fno-omit-frame-pointer -fasynchronous-unwind-tables";
        for (command, expected) in [
            ("/bin/gzip -9 /var/log/a.log", "gzip -9 a.log"),
            ("/lib/cc1plus -I inc * -MF big.d -D X=1 big.cpp -o /tmp/cc1.s", "cc1plus big.cpp"),
            ("cc1 * -include config.h src/net/util.c -dumpbase util.c", "cc1 src/net/util.c"),
            ("as * -o big.o /tmp/cc1.s", "as big.o"),
            ("ld * -m elf -o cart /lib/crt1.o", "ld cart"),
            ("rustc --crate-name serde * src/lib.rs", "rustc serde"),
            ("python3 * /srv/worker.py --shard 3", "python3 worker.py --shard 3"),
            ("python3 * -m pytest a.py", "python3 pytest a.py"),
            ("java * -cp a.jar:b.jar org.shop.Main 8", "java org.shop.Main 8"),
            ("java * -jar /opt/app.jar serve", "java app.jar serve"),
            ("tool *", "tool -Wall -Wextra -fno-omit-frame-pointer -fasynchronous-u…"),
        ] {
            let words = Vec::from_iter(command.replace('*', filler).split(' ').map(String::from));
            assert_eq!(brief(&words), expected);
        }
    }
}
