use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use softstep_symbols::{Binary, Identity, Symbolizer};

use crate::support::*;

#[test]
fn a_stripped_function_is_one_unnamed_frame_and_not_its_neighbour() {
    let build = Build::new(
        "gcc -O2 -fno-toplevel-reorder -rdynamic $S/sample.c -o full; strip full -o app",
    );
    let [exported, hidden] = ["exported", "hidden"].map(|name| extent(&build.path("full"), name));
    assert!(exported.start < hidden.start);
    let named = name(&build.open(), &[hidden.end - 1, exported.start, hidden.start]);
    assert_eq!(names(&named.frames[0]), [format!("app+{:#x}", hidden.start)]);
    assert!(named.frames[0][0].unnamed);
    assert_eq!(names(&named.frames[1]), ["exported"]);
    assert_eq!(named.frames[2], named.frames[0]);
    assert!(named.advice.unwrap().contains("-g"));
}

#[test]
fn cold_code_and_symbols_without_a_size_have_their_function_s_name() {
    let build = Build::new("gcc -O2 $S/sample.c -o app");
    let init = hex(build.run("nm app | grep ' _init$'").split(' ').next().unwrap());
    let named = name(&build.open(), &[extent(&build.path("app"), "main.cold").start, init + 4]);
    assert_eq!([names(&named.frames[0]), names(&named.frames[1])], [["main"], ["_init"]]);
}

#[test]
fn plt_stubs_are_named_as_objdump_names_them() {
    for flags in ["", "-Wl,-z,now", "-fcf-protection -Wl,-z,ibtplt", "-fuse-ld=gold"] {
        let build = Build::new(&format!("gcc -O2 -s {flags} $S/sample.c -o app"));
        let listing = build.run("objdump -d app | grep -E '<[_a-z]+@plt>:$'");
        assert!(listing.contains("rand@plt"));
        for (address, label) in listing.lines().filter_map(|line| line.split_once(' ')) {
            let named = name(&build.open(), &[hex(address), hex(address) + 7]);
            for frames in &named.frames {
                assert_eq!(names(frames), [label.trim_matches(['<', '>', ':'])], "{flags}");
            }
        }
    }
}

#[test]
fn libc_s_functions_have_their_public_names() {
    let libc = Path::new(LIBC);
    let id = build_id(libc);
    let debug = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    if !have(&debug) {
        return;
    }
    let public =
        ["malloc", "free", "qsort_r", "fopen", "read", "pthread_create", "__libc_start_main"];
    let exported =
        |name| extent_where(libc, "-D", |symbol| symbol.starts_with(&format!("{name}@@")));
    let internal = ["clone3", "start_thread", "_int_malloc"];
    let ranges =
        public.map(exported).into_iter().chain(internal.map(|name| extent(debug.as_ref(), name)));
    let addresses: Vec<u64> = ranges.map(|range| range.start.midpoint(range.end)).collect();
    let symbolizer = Symbolizer::new(vec!["/usr/lib/debug".into()], None);
    let named = symbolizer.name(&Binary::open(&identity(libc), None), &addresses);
    for (frames, expected) in named.frames.iter().zip(public.iter().chain(&internal)) {
        assert_eq!(frames.last().unwrap().name, *expected);
        assert!(
            frames.iter().all(|frame| frame.line > 0 && !frame.name.contains("__GI_")),
            "{frames:?}"
        );
    }

    let hidden = name(&Binary::open(&identity(libc), None), &addresses);
    assert!(hidden.advice.unwrap().contains("apt install libc6-dbg"));
}

#[test]
fn the_whole_vdso_is_named() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
    let mut bytes = vec![0; (hex(end) - hex(start)) as usize];
    fs::File::open("/proc/self/mem").unwrap().read_exact_at(&mut bytes, hex(start)).unwrap();
    let build = Build::new("true");
    let copy = build.path("vdso");
    fs::write(&copy, &bytes).unwrap();

    let entry = extent_where(&copy, "-D", |name| name.starts_with("__vdso_clock_gettime@"));
    let mut addresses = vec![entry.start];
    if entry.end - entry.start <= 9 {
        let listing = output(
            Command::new("objdump")
                .arg("-d")
                .arg(format!("--start-address={}", entry.start))
                .arg(&copy),
        );
        let (_, jump) = listing.split_once("jmp").unwrap();
        addresses.push(hex(jump.split_whitespace().next().unwrap()) + 8);
    }
    let everywhere: Vec<u64> = (0..bytes.len() as u64).collect();
    let vdso = Binary::from_bytes(&Identity { path: "[vdso]".into(), ..identity(&copy) }, bytes);
    for frames in name(&vdso, &addresses).frames {
        assert_eq!(names(&frames), ["__vdso_clock_gettime"]);
    }
    assert_eq!(name(&vdso, &everywhere).advice, None);
}

#[test]
fn mini_debug_info_names_static_functions() {
    if !have("xz") {
        return;
    }
    let build = Build::new(
        "gcc -O2 $S/sample.c -o full; objcopy --only-keep-debug full mini; xz mini
         strip full -o app; objcopy --add-section .gnu_debugdata=mini.xz app",
    );
    let named = name(&build.open(), &[extent(&build.path("full"), "hidden").start]);
    assert_eq!((names(&named.frames[0]), named.advice.as_deref()), (vec!["hidden"], None));
}

#[test]
fn a_file_with_no_table_of_sections_has_its_exported_names() {
    let build = Build::new("gcc -O2 -rdynamic $S/sample.c -o full; cp full app");
    let app = fs::File::options().write(true).open(build.path("app")).unwrap();
    app.write_all_at(&[0; 8], 40).unwrap();
    let identity = Identity { path: build.path("app"), ..identity(&build.path("full")) };
    let [exported, hidden] = ["exported", "hidden"].map(|name| extent(&build.path("full"), name));
    let named = name(&Binary::open(&identity, None), &[exported.start + 1, hidden.end - 1]);
    assert_eq!(names(&named.frames[0]), ["exported"]);
    assert_eq!(names(&named.frames[1]), [format!("app+{:#x}", hidden.start)]);
}
