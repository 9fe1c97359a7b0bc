//! Naming the addresses of real compiled programs.

mod damage;
mod debug_files;
mod dwarf;
mod identity;
mod perf_map;
mod support;
mod symbol_tables;
