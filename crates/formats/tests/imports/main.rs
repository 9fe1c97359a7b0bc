//! Other tools' files, written here with known answers.

mod cpuprofile;
mod jfr;
mod perf_script;
mod speedscope;
mod support;
