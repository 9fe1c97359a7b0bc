//! Look-ups in libraries that the real linker made, laid out as the loader would lay them out.

use std::fs;
use std::process::Command;

use softstep_elf::{Dynamic, EhFrameHeader, Fields, Header, Memory, Segment, segments};

const BIAS: u64 = 0x7000_0000_0000;
const SOURCE: &str = r#"
    int imported(void);
    const long first = 11, a_name_that_is_long_enough_to_fold_the_hash = 22;
    const long old = 33, new = 44, retired = 55;
    __asm__(".symver old, twice@V1; .symver new, twice@@V2; .symver retired, gone@V1");
    int one(void) { return imported() + 1; }
    int two(void) { return imported() + 2; }
"#;

struct Library {
    image: Vec<u8>,
    segments: Vec<Segment>,
}

impl Memory for Library {
    fn word(&self, address: u64) -> Option<u64> {
        let bytes = self.image.get(usize::try_from(address.checked_sub(BIAS)?).ok()?..)?;
        bytes.first_chunk().copied().map(u64::from_le_bytes)
    }
}

impl Library {
    fn build(hash_style: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.c"), SOURCE).unwrap();
        fs::write(folder.path().join("versions"), "V1 {}; V2 {} V1;").unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "a.c", "-Wl,--version-script=versions"]);
        compiler.arg(format!("-Wl,--hash-style={hash_style}")).current_dir(folder.path());
        assert!(compiler.status().unwrap().success());

        let file = fs::read(folder.path().join("a.out")).unwrap();
        let header = Header::parse(&file).unwrap();
        let table = &file[header.segments_offset as usize..][..header.segments_bytes];
        let mut image = Vec::new();
        for load in segments(table).filter(|segment| segment.kind == Segment::LOAD) {
            image.resize(load.address as usize, 0);
            image.extend(&file[load.offset as usize..][..load.file_bytes as usize]);
        }
        Self { image, segments: segments(table).collect() }
    }

    fn address_of(&self, kind: u32) -> u64 {
        BIAS + self.segments.iter().find(|segment| segment.kind == kind).unwrap().address
    }

    fn dynamic(&self) -> Dynamic<'_, Self> {
        Dynamic::new(self, BIAS, self.address_of(Segment::DYNAMIC))
    }
}

#[test]
fn either_hash_table_gives_the_default_version_of_each_definition() {
    for hash_style in ["gnu", "sysv"] {
        let library = Library::build(hash_style);
        let value = |name| library.word(library.dynamic().symbol(name)?);
        assert_eq!(value("first"), Some(11), "{hash_style}");
        assert_eq!(value("a_name_that_is_long_enough_to_fold_the_hash"), Some(22), "{hash_style}");
        assert_eq!(value("twice"), Some(44), "{hash_style}");
        assert_eq!(library.dynamic().definitions("twice").count(), 2, "{hash_style}");
        for name in ["gone", "imported", "firs", "first_", ""] {
            assert_eq!(value(name), None, "{name} by {hash_style}");
        }
    }
}

#[test]
fn an_import_has_a_slot_in_writable_memory() {
    let library = Library::build("gnu");
    let slot = library.dynamic().import_slot("imported").unwrap();
    assert!(library.segments.iter().any(|it| it.writable && it.locate(slot - BIAS).is_some()));
    assert_eq!(library.dynamic().import_slot("absent"), None);
}

#[test]
fn the_index_leads_to_each_functions_own_unwind_entry() {
    let library = Library::build("gnu");
    let header = EhFrameHeader::read(&library, library.address_of(Segment::EH_FRAME_HDR)).unwrap();
    assert_eq!(library.u32_at(header.eh_frame, 4), Some(0), "a CIE comes first");
    for name in ["one", "two"] {
        let start = library.dynamic().symbol(name).unwrap();
        for code in [start, start + 1] {
            let entry = header.entry_for(&library, code).unwrap();
            let distance = library.u32_at(entry, 8).unwrap() as i32;
            assert_eq!((entry + 8).wrapping_add_signed(distance.into()), start);
        }
    }
    assert_eq!(header.entry_for(&library, BIAS), None);
}
