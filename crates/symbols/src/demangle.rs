//! From the linker's names to names for people.

use cpp_demangle::{DemangleOptions, DemangleWrite};

/// Longer names are cut: a short mangled name can stand for an enormous one.
const MAX_NAME_BYTES: usize = 16 << 10;

/// Compilers append these, with a number, to the pieces and copies that they make of a function.
const NUMBERED_SUFFIXES: [&str; 9] = [
    "cold",
    "part",
    "isra",
    "constprop",
    "lto_priv",
    "localalias",
    "llvm",
    "__uniq",
    "specialized",
];
const BARE_SUFFIXES: [&str; 4] = ["cold", "warm", "localalias", "abi0"];

/// The function that a symbol such as `parse.isra.0.cold` is a piece of.
pub(crate) fn without_suffixes(mut symbol: &str) -> &str {
    while let Some((stem, last)) = symbol.rsplit_once('.').filter(|(stem, _)| !stem.is_empty()) {
        let numbered = !last.is_empty() && last.bytes().all(|byte| byte.is_ascii_digit());
        symbol = match stem.rsplit_once('.') {
            Some((stem, word)) if numbered && NUMBERED_SUFFIXES.contains(&word) => stem,
            _ if BARE_SUFFIXES.contains(&last) || numbered && is_mangled(stem) => stem,
            _ => break,
        };
    }
    symbol
}

fn is_mangled(symbol: &str) -> bool {
    symbol.starts_with("_Z") || symbol.starts_with("_R")
}

/// A C++ or Rust name without parameters or hash, or `None` if the symbol is neither.
pub(crate) fn demangle(symbol: &str) -> Option<String> {
    if !is_mangled(symbol) {
        return None;
    }
    let mut name = Bounded::default();
    let written = match rustc_demangle::try_demangle(symbol) {
        Ok(rust) => name.write_string(&format!("{rust:#}")),
        Err(_) => {
            let options = DemangleOptions::new().no_params().no_return_type();
            cpp_demangle::Symbol::new(symbol).ok()?.structured_demangle(&mut name, &options)
        }
    };
    (written.is_ok() || name.cut).then_some(name.text)
}

#[derive(Default)]
struct Bounded {
    text: String,
    cut: bool,
}

impl DemangleWrite for Bounded {
    fn write_string(&mut self, text: &str) -> std::fmt::Result {
        let fits = text.floor_char_boundary(MAX_NAME_BYTES - self.text.len());
        self.text.push_str(&text[..fits]);
        self.cut |= fits < text.len();
        if self.cut { Err(std::fmt::Error) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suffixes_fold_and_other_dots_stay() {
        for (symbol, function) in [
            ("parse.cold", "parse"),
            ("parse.cold.1", "parse"),
            ("parse.isra.0.part.12.cold", "parse"),
            ("parse.constprop.0", "parse"),
            ("parse.__uniq.1234.llvm.987", "parse"),
            ("_ZN1a1bEv.17", "_ZN1a1bEv"),
            ("main._omp_fn.0", "main._omp_fn.0"),
            ("main.init.0", "main.init.0"),
            ("net/http.(*conn).serve", "net/http.(*conn).serve"),
            ("strings.part", "strings.part"),
            (".cold", ".cold"),
        ] {
            assert_eq!(without_suffixes(symbol), function);
        }
    }

    #[test]
    fn names_lose_parameters_and_hashes() {
        for (symbol, name) in [
            ("_ZN2ns5Class6methodEiPKc", Some("ns::Class::method")),
            ("_ZN2ns3maxIiEET_S1_S1_", Some("ns::max<int>")),
            ("_ZN3app4work17h0123456789abcdefE", Some("app::work")),
            ("_RNvCs1234_3app4work", Some("app::work")),
            ("_Read", None),
            ("main", None),
        ] {
            assert_eq!(demangle(symbol).as_deref(), name);
        }
    }

    #[test]
    fn a_name_that_doubles_at_each_level_is_cut() {
        let levels: String = "0123456789ABCDEFGHIJKLMNOPQRSTUV"
            .chars()
            .map(|level| format!("S0_IS{0}_S{0}_E", level))
            .skip(1)
            .collect();
        let name = demangle(&format!("_Z1fI1pIiiE{levels}Evv")).unwrap();
        assert_eq!(name.len(), MAX_NAME_BYTES);
    }
}
