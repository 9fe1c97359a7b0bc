use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::thread;
use std::time::Duration;

use softstep_symbols::{Binary, Debuginfod, Named, Symbolizer};

use crate::support::*;

/// A stripped `app`, with its debug file in `store/`.
fn stripped(flags: &str) -> (Build, u64) {
    let build = Build::new(&format!(
        "gcc -O2 -g {flags} $S/sample.c -o app; mkdir store
         objcopy --only-keep-debug --compress-debug-sections app store/app.debug
         strip app; objcopy --add-gnu-debuglink=store/app.debug app"
    ));
    let address = call_to(&build.path("app"), "<rand");
    (build, address)
}

fn is_unnamed(named: &Named) -> bool {
    named.frames[0][0].unnamed
}

#[test]
fn a_debug_file_found_by_build_id_names_even_a_deleted_binary() {
    let (build, address) = stripped("");
    let ran = identity(&build.path("app"));
    let id = build_id(&ran.path);
    let folder = format!("debug/.build-id/{}", &id[..2]);
    build
        .run(&format!("mkdir -p {folder}; mv store/app.debug {folder}/{}.debug; rm app", &id[2..]));
    let symbolizer = Symbolizer::new(vec![build.path("debug")], None);
    let named = symbolizer.name(&Binary::open(&ran, None), &[address]);
    assert_call_to_rand(&named.frames[0]);
    assert_eq!(named.advice, None);
}

#[test]
fn a_debuglink_counts_only_with_the_right_checksum() {
    let (build, address) = stripped("-Wl,--build-id=none");
    assert!(is_unnamed(&name(&build.open(), &[address])));
    build.run("mv store .debug");
    assert_call_to_rand(&name(&build.open(), &[address]).frames[0]);
    build.run("echo >> .debug/app.debug");
    assert!(is_unnamed(&name(&build.open(), &[address])));
}

fn client(port: u16, cache: Option<PathBuf>) -> Debuginfod {
    Debuginfod { cache, ..Debuginfod::new(vec![format!("http://127.0.0.1:{port}/")]) }
}

fn ask(settings: Debuginfod, build: &Build, address: u64) -> Named {
    Symbolizer::new(Vec::new(), Some(settings)).name(&build.open(), &[address])
}

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// Answers one request, and then stops listening.
fn serve_once(status: &'static str, body: Vec<u8>) -> u16 {
    let (listener, port) = listen();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map_while(Result::ok);
        let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let id = request[0].strip_prefix("GET /buildid/").unwrap();
        assert_eq!(id.strip_suffix("/debuginfo HTTP/1.1").unwrap().len(), 40);
        let head = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
        let _ = stream.write_all(&[head.as_bytes(), &body].concat());
    });
    port
}

#[test]
fn a_download_is_cached_where_elfutils_looks() {
    let (build, address) = stripped("");
    let serve = || serve_once("200 OK", std::fs::read(build.path("store/app.debug")).unwrap());
    let unwritable = client(serve(), Some(build.path("app/cache")));
    assert_call_to_rand(&ask(unwritable, &build, address).frames[0]);

    let (cache, port) = (Some(build.path("cache")), serve());
    assert_call_to_rand(&ask(client(port, cache.clone()), &build, address).frames[0]);
    let (_silent, port) = listen();
    assert_call_to_rand(&ask(client(port, cache), &build, address).frames[0]);
    if have("debuginfod-find") {
        let settings =
            format!("DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_URLS=http://127.0.0.1:{port}");
        build.run(&format!("cmp store/app.debug $({settings} debuginfod-find debuginfo ./app)"));
    }
}

#[test]
fn another_build_s_file_and_an_oversized_one_are_refused() {
    let (build, address) = stripped("");
    let (other, _) = stripped("-Dhidden=an_impostor");
    let serve =
        |from: &Build| serve_once("200 OK", std::fs::read(from.path("store/app.debug")).unwrap());
    assert!(!is_unnamed(&ask(client(serve(&build), None), &build, address)));
    assert!(is_unnamed(&ask(client(serve(&other), None), &build, address)));
    let small = Debuginfod { max_bytes: 1000, ..client(serve(&build), None) };
    assert!(is_unnamed(&ask(small, &build, address)));
}

/// Answers each request with the status, headers and body that `answer` gives for its head.
fn serve(answer: impl Fn(&str) -> (String, Vec<u8>) + Send + 'static) -> u16 {
    let (listener, port) = listen();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
            let (status, body) = answer(&(head.to_lowercase() + "\n"));
            let length = format!("Connection: close\r\nContent-Length: {}", body.len());
            let head = format!("HTTP/1.1 {status}\r\n{length}\r\n\r\n");
            let _ = stream.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    port
}

/// Serves the debug file to requests that `is_allowed`, and `refusal` to the rest.
fn serve_guarded(build: &Build, refusal: &'static str, is_allowed: fn(&str) -> bool) -> u16 {
    let file = std::fs::read(build.path("store/app.debug")).unwrap();
    serve(move |head| {
        if is_allowed(head) {
            ("200 OK".into(), file.clone())
        } else {
            (refusal.into(), Vec::new())
        }
    })
}

/// Both softstep and elfutils' client must find the debug file at this URL.
#[track_caller]
fn assert_found(url: &str, headers: &str, build: &Build, address: u64) {
    std::fs::write(build.path("headers"), headers).unwrap();
    let settings = Debuginfod {
        headers_file: Some(build.path("headers")),
        ..Debuginfod::new(vec![url.into()])
    };
    assert_eq!(ask(settings, build, address).advice, None, "{url}");
    if have("debuginfod-find") {
        build.run(&format!(
            "export DEBUGINFOD_CACHE_PATH=cache DEBUGINFOD_HEADERS_FILE=headers DEBUGINFOD_URLS={url}
             cmp store/app.debug $(debuginfod-find debuginfo ./app); rm -r cache"
        ));
    }
}

#[test]
fn a_server_may_be_a_folder_or_have_no_scheme() {
    let (build, address) = stripped("");
    let folder = format!("a mirror/buildid/{}", build_id(&build.path("app")));
    build.run(&format!("mkdir -p '{folder}'; cp store/app.debug '{folder}/debuginfo'"));
    assert_found(&format!("file://{}/", build.path("a%20mirror").display()), "", &build, address);
    let port = serve_guarded(&build, "", |_| true);
    assert_found(&format!("127.0.0.1:{port}"), "", &build, address);

    let advice = ask(Debuginfod::new(vec!["ftp://127.0.0.1".into()]), &build, address).advice;
    assert!(advice.unwrap().contains("ftp://127.0.0.1 is no http://"));
}

#[test]
fn headers_are_sent_but_credentials_do_not_follow_a_redirect_elsewhere() {
    let (build, address) = stripped("");
    let storage = serve_guarded(&build, "400 Bad Request", |head| {
        head.contains("\nx-team: a:b\n") && !head.contains("authorization")
    });
    let port = serve(move |head| {
        let status = match head.split(' ').nth(1).unwrap() {
            _ if !head.contains("\nauthorization: bearer t\n") => "401 Unauthorized".into(),
            "/moved" => format!("307 Away\r\nLocation: http://127.0.0.1:{storage}/file"),
            _ => "302 Found\r\nLocation: ../../moved".into(),
        };
        (status, Vec::new())
    });
    let headers = "\nX-Team: a:b\nno header\nAuthorization: Bearer t\n";
    assert_found(&format!("http://127.0.0.1:{port}"), headers, &build, address);
}

#[test]
fn a_refusal_is_explained_and_is_not_taken_for_a_miss() {
    let (build, address) = stripped("");
    build.run(
        "echo 'Key: wrong' >wrong; printf '\\nKey right' >malformed; echo 'Key: right' >right",
    );
    for status in ["401 Unauthorized", "403 Forbidden"] {
        let port = serve_guarded(&build, status, |head| head.contains("\nkey: right\n"));
        let advice = |file: Option<&str>| {
            let settings = Debuginfod {
                headers_file: file.map(|name| build.path(name)),
                cache: Some(build.path(status)),
                ..Debuginfod::new(vec![format!("http://me:secret@127.0.0.1:{port}")])
            };
            ask(settings, &build, address).advice
        };
        for (file, remedy) in [
            (None, "give credentials in its URL, or in a file that DEBUGINFOD_HEADERS_FILE"),
            (Some("wrong"), "check the credentials in /"),
            (Some("malformed"), "write line 2 of /"),
            (Some("absent"), "correct DEBUGINFOD_HEADERS_FILE, as /"),
        ] {
            let advice = advice(file).unwrap();
            let expected = format!("server 127.0.0.1:{port} answered {status}: {remedy}");
            assert!(advice.contains(&expected) && !advice.contains("secret"), "{advice}");
        }
        assert_eq!(advice(Some("right")), None);
    }
}

#[test]
fn a_miss_is_remembered() {
    let (build, address) = stripped("");
    let cache = || Some(build.path("cache"));
    assert!(is_unnamed(&ask(
        client(serve_once("404 Not Found", Vec::new()), cache()),
        &build,
        address
    )));
    let willing = serve_once("200 OK", std::fs::read(build.path("store/app.debug")).unwrap());
    assert!(is_unnamed(&ask(client(willing, cache()), &build, address)));
}

#[test]
fn a_silent_server_is_asked_once_and_named_in_the_advice() {
    let (build, address) = stripped("");
    let (listener, port) = listen();
    let impatient = Debuginfod { timeout: Duration::from_millis(300), ..client(port, None) };
    let symbolizer = Symbolizer::new(Vec::new(), Some(impatient));
    for _ in 0..3 {
        assert!(
            symbolizer.name(&build.open(), &[address]).advice.unwrap().contains("did not answer")
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.incoming().map_while(Result::ok).count(), 1);
}
