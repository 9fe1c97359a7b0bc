//! Lists of words. Each is one string with spaces between its words, because a table of strings would
//! have to be relocated in every process that loads the agent.

pub fn is_listed(list: &str, word: &[u8]) -> bool {
    entries(list).any(|entry| entry.eq_ignore_ascii_case(word))
}

pub fn entries(list: &str) -> impl Iterator<Item = &[u8]> {
    list.as_bytes().split(|&byte| byte == b' ')
}
