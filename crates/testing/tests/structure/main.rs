//! The workspace has the structure that `ARCHITECTURE.md` describes. These tests only read sources.

mod arch_boundary;
mod imports;
mod layers;
mod modules;
mod workspace;
