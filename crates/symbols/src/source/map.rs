//! Source maps, which lead from a place in generated JavaScript to the file that it was compiled from.

use std::io;
use std::path::{Component, Path, PathBuf};

use base64::Engine;
use percent_encoding::percent_decode_str;

use super::file::SourceFile;
use crate::regular_file::under;

/// The largest script or map that is read. A large application's bundle has a map of 50 MiB.
const MAX_MAP_BYTES: u64 = 128 << 20;
const COMMENTS: [&[u8]; 2] = [b"//# sourceMappingURL=", b"//@ sourceMappingURL="];
/// How many mappings before a function's parameters its name is looked for, as in `f = async (`.
const NAME_DISTANCE: usize = 4;

/// A line and a column in UTF-16 code units, both counted from 1.
pub type Place = (u32, u32);

/// A place in an original file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Original<'a> {
    /// The file's path.
    pub file: &'a str,
    /// Where in that.
    pub place: Place,
}

/// What a stretch of generated code was compiled from.
struct Mapping {
    generated: Place,
    /// The index of its file, and the place there. The bundler's own code has none.
    original: Option<(u32, Place)>,
    /// The index of the identifier that it was, and the checksum of the one that it has become.
    name: Option<(u32, u32)>,
}

/// One script's map.
pub struct SourceMap {
    /// In the order of the generated code.
    mappings: Vec<Mapping>,
    files: Vec<Option<String>>,
    names: Vec<String>,
}

impl SourceMap {
    /// The map that a script names or holds, or else the file beside it that has `.map` added to its
    /// name. `root` is the folder that is `/` to the process. Nothing is fetched.
    pub fn of_script(root: &Path, script: &Path) -> io::Result<Option<Self>> {
        let read = |path: &Path| match SourceFile::read_up_to(&under(root, path), MAX_MAP_BYTES) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            result => result.map(Some),
        };
        // What cannot be read may well have no map.
        let Ok(Some(code)) = read(script) else { return Ok(None) };
        let (url, folder) = (named_url(&code), script.parent().unwrap_or(script));
        if let Some((_, data)) = url.and_then(|it| it.strip_prefix("data:")?.split_once(";base64,"))
        {
            let json = base64::prelude::BASE64_STANDARD.decode(data).map_err(io::Error::other)?;
            return Self::parse(&json, &code, folder).map(Some);
        }
        let named =
            url.map(|url| PathBuf::from(resolve(folder, url))).filter(|it| it.is_absolute());
        for path in named.into_iter().chain([script.with_added_extension("map")]) {
            if let Some(map) = read(&path)? {
                return Self::parse(map.text(), &code, path.parent().unwrap_or(folder)).map(Some);
            }
        }
        Ok(None)
    }

    fn parse(json: &[u8], code: &SourceFile, folder: &Path) -> io::Result<Self> {
        let json = String::from_utf8_lossy(json);
        let map = oxc_sourcemap::SourceMap::from_json_string(&json).map_err(io::Error::other)?;
        let next = |number: u32| number.saturating_add(1);
        let mut mappings = Vec::from_iter(map.get_tokens().map(|it| {
            Mapping {
                generated: (next(it.get_dst_line()), next(it.get_dst_col())),
                original: (it.get_source_id())
                    .map(|file| (file, (next(it.get_src_line()), next(it.get_src_col())))),
                name: it.get_name_id().map(|name| (name, 0)),
            }
        }));
        mappings.sort_by_key(|it| it.generated);
        note_identifiers(&mut mappings, code);

        let root = map.get_source_root().filter(|root| !root.is_empty());
        let files = map.get_sources().map(|source| {
            Some(match root {
                Some(root) => {
                    resolve(folder, &format!("{}/{}", root.trim_end_matches('/'), source?))
                }
                None => resolve(folder, source?),
            })
        });
        Ok(Self {
            mappings,
            files: files.collect(),
            names: map.get_names().map(Into::into).collect(),
        })
    }

    /// About how much memory it takes.
    pub fn bytes(&self) -> usize {
        let texts = self.names.iter().chain(self.files.iter().flatten());
        size_of_val(&self.mappings[..]) + texts.map(|it| size_of_val(it) + it.len()).sum::<usize>()
    }

    /// The original file, if there is just one.
    pub fn sole_file(&self) -> Option<&str> {
        if let [file] = &self.files[..] { file.as_deref() } else { None }
    }

    /// Where the code at a place came from.
    pub fn original(&self, place: Place) -> Option<Original<'_>> {
        let (file, place) = self.mappings[self.index_at(place)?].original?;
        Some(Original { file: self.files.get(file as usize)?.as_deref()?, place })
    }

    /// The name that a minifier has replaced, for a function whose parameters are at this place.
    pub fn original_name(&self, place: Place, name: &str) -> Option<&str> {
        let checksum = checksum(name.encode_utf16());
        let before = self.mappings[..=self.index_at(place)?].iter().rev().take(NAME_DISTANCE);
        let mut names = before.filter(|it| it.generated.0 == place.0).filter_map(|it| it.name);
        let (index, _) = names.find(|&(_, generated)| generated == checksum)?;
        self.names.get(index as usize).map(String::as_str)
    }

    /// The last mapping of a line that begins at or before a place, or else its first.
    fn index_at(&self, place: Place) -> Option<usize> {
        let after = self.mappings.partition_point(|it| it.generated <= place);
        let is_on_line =
            |&index: &usize| self.mappings.get(index).is_some_and(|it| it.generated.0 == place.0);
        after.checked_sub(1).filter(is_on_line).or(Some(after).filter(is_on_line))
    }
}

/// The comment counts only among the last lines, since a bundle's strings may hold others.
fn named_url(code: &SourceFile) -> Option<&str> {
    let lines = code.text().rsplit(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    let mut comments = lines.filter(|it| !it.is_empty()).take_while(|it| it.starts_with(b"//"));
    let url = comments.find_map(|line| COMMENTS.iter().find_map(|it| line.strip_prefix(*it)))?;
    str::from_utf8(url).ok()
}

fn checksum(units: impl Iterator<Item = u16>) -> u32 {
    crc32fast::hash(&Vec::from_iter(units.flat_map(u16::to_le_bytes)))
}

fn note_identifiers(mappings: &mut [Mapping], code: &SourceFile) {
    /// It bounds the work on a map that points again and again into one long word.
    const MAX_UNITS: usize = 512;
    let is_in_identifier = |&unit: &u16| {
        u8::try_from(unit).map_or(true, |it| it.is_ascii_alphanumeric() || b"_$#".contains(&it))
    };
    let mut lines = (1..).zip(code.lines());
    for group in mappings.chunk_by_mut(|one, other| one.generated.0 == other.generated.0) {
        let Some((_, line)) = lines.find(|&(number, _)| number == group[0].generated.0) else {
            return;
        };
        let units = Vec::from_iter(String::from_utf8_lossy(line).encode_utf16());
        for mapping in group {
            let rest = units.get(mapping.generated.1 as usize - 1..).unwrap_or_default();
            if let Some((_, generated)) = &mut mapping.name {
                *generated =
                    checksum(rest.iter().copied().take(MAX_UNITS).take_while(is_in_identifier));
            }
        }
    }
}

/// The path that a URL in a map stands for. With a bundler's own scheme, as in `webpack://app/./src/a.js`,
/// it is relative to the project.
fn resolve(folder: &Path, url: &str) -> String {
    let url = percent_decode_str(url).decode_utf8_lossy();
    let path = match url.split_once("://") {
        Some(("file", path)) => path.into(),
        Some((_, rest)) => {
            rest.split_once('/').map_or(rest, |it| it.1.trim_start_matches('/')).into()
        }
        None => folder.join(&*url),
    };
    let mut plain = PathBuf::new();
    for component in path.components().filter(|it| *it != Component::CurDir) {
        if component != Component::ParentDir || plain.file_name().is_none() || !plain.pop() {
            plain.push(component);
        }
    }
    plain.to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const CODE: &str = "var é=1;function a(b){return b}\nglue()\n";
    /// `a` is `area` at 3:10 of `shapes.ts`, and `return` is at 4:3. The second line has no source.
    const MAP: &str = r#"{"version": 3, "sourceRoot": "../src", "sources": ["my%20shapes.ts"],
        "names": ["area"], "mappings": "AAAA,QAEA,SAASA,CAAI,GACX;A"}"#;

    fn read(files: &[(&str, &str)]) -> io::Result<Option<SourceMap>> {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("app/dist/maps")).unwrap();
        for (name, text) in files {
            fs::write(root.path().join("app/dist").join(name), text).unwrap();
        }
        SourceMap::of_script(root.path(), Path::new("/app/dist/a.js"))
    }

    #[test]
    fn a_map_is_found_by_its_name_by_a_comment_and_inside_the_script() {
        let inline = base64::prelude::BASE64_STANDARD.encode(MAP);
        let inline = format!("{CODE}//# sourceMappingURL=data:application/json;base64,{inline}");
        let named = format!("{CODE}//# sourceMappingURL=b.map\n//# debugId=1\n\n");
        let remote = format!("{CODE}//# sourceMappingURL=https://example.com/b.map");
        let with_mark = format!("\u{feff}{}", MAP.replace('\n', "\r\n"));
        for files in [
            [("a.js", CODE), ("a.js.map", MAP)],
            [("a.js", &inline), ("a.js.map", "")],
            [("a.js", &named.replace('\n', "\r\n")), ("b.map", &with_mark)],
            [("a.js", &remote), ("a.js.map", MAP)],
        ] {
            let map = read(&files).unwrap().unwrap();
            let at = |place| Some(Original { file: "/app/src/my shapes.ts", place });
            assert_eq!(map.original((1, 19)), at((3, 14)));
            assert_eq!(map.original((1, 25)), at((4, 3)));
            assert_eq!([map.original((2, 1)), map.original((3, 1))], [None, None]);
            assert_eq!(map.original_name((1, 19), "a"), Some("area"));
            assert_eq!(map.original_name((1, 19), "b"), None);
        }
    }

    #[test]
    fn a_missing_map_is_no_error_but_a_broken_one_is() {
        assert!(read(&[]).unwrap().is_none());
        assert!(read(&[("a.js", "//# sourceMappingURL=gone.map")]).unwrap().is_none());
        assert!(read(&[("a.js", CODE), ("a.js.map", &MAP[..50])]).is_err());
    }

    #[test]
    fn sources_become_paths() {
        for (url, path) in [
            ("../src/./a.ts", "/app/src/a.ts"),
            ("/other/a.ts", "/other/a.ts"),
            ("file:///other/a%23b.ts", "/other/a#b.ts"),
            ("webpack://shop/./src/a.ts", "src/a.ts"),
            ("webpack:///../../lib/a.ts", "../../lib/a.ts"),
        ] {
            assert_eq!(resolve(Path::new("/app/dist"), url), path);
        }
    }
}
