//! Proxies and certificates. Each case has a known answer, which curl must give too.

use std::process::Command;

use crate::store::{Received, Store};
use crate::support::*;

/// Posts to `url` with curl and then with softstep. `settings` has `NAME=value` for a variable and
/// `--cacert FILE`, separated by `;`.
fn with_each_client(scratch: &Scratch, url: &str, settings: &str, check: impl Fn(&str, Run)) {
    for (program, arguments) in [("curl", "-q -sS -f -d x"), (SOFTSTEP, "push shop --to")] {
        let (options, variables): (Vec<_>, Vec<_>) =
            settings.split_terminator(';').partition(|setting| setting.starts_with("--"));
        let mut command = Command::new("env");
        command.args(["-i", &format!("PATH={}", std::env::var("PATH").unwrap())]).args(variables);
        command.arg(program).args(arguments.split(' ')).arg(url);
        check(program, scratch.run(command.args(options.iter().flat_map(|it| it.split(' ')))));
    }
}

fn openssl(scratch: &Scratch, script: &str) {
    let functions = r#"
        key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
        self_signed() { n=$1 cn=$2; shift 2; openssl req -x509 $key -keyout $n.key -out $n.pem -subj "/CN=$cn" "$@"; }
        issued() {
            printf "$4" >$1.ext
            openssl req $key -keyout $1.key -subj "/CN=$2" |
                openssl x509 -req -CA $3.pem -CAkey $3.key ${4:+-extfile $1.ext} -days ${5:-1} -out $1.pem
            cat $1.pem $3.pem >$1.chain
        }
    "#;
    scratch.run(Command::new("sh").args(["-ec", &format!("{functions}{script}")])).text();
}

fn header<'a>(request: &'a Received, name: &str) -> Option<&'a str> {
    request.headers.get(name).map(String::as_str)
}

#[test]
fn the_variables_choose_a_proxy_as_in_curl() {
    if lacks(&["curl", "openssl"]) {
        return;
    }
    let scratch = Scratch::new();
    openssl(&scratch, "self_signed own localhost");
    let (plain, secure) = (Store::new(&[]), Store::with_certificate(&scratch, "own.pem"));
    let (proxy, wrong) = (Store::as_proxy(&scratch, "own.pem"), Store::new(&[]));
    let (by_address, by_name) = (&plain.url, &plain.url.replace("127.0.0.1", "localhost"));
    for (url, settings, is_proxied) in [
        (by_address, "http_proxy=PROXY_URL", true),
        (by_address, "http_proxy=PROXY_HOST", true),
        (by_address, "HTTP_PROXY=WRONG", false),
        (by_address, "HTTPS_PROXY=WRONG;https_proxy=WRONG", false),
        (by_address, "ALL_PROXY=PROXY_URL;http_proxy=", true),
        (by_address, "all_proxy=PROXY_URL;ALL_PROXY=WRONG", true),
        (by_address, "http_proxy=PROXY_URL;all_proxy=WRONG", true),
        (by_address, "http_proxy=WRONG;no_proxy=*", false),
        (by_address, "http_proxy=WRONG;NO_PROXY=10.0.0.0/8,127.0.0.0/8", false),
        (by_address, "http_proxy=WRONG;no_proxy=a.test , 127.0.0.1", false),
        (by_address, "http_proxy=PROXY_URL;no_proxy=127.0.1.0/24,localhost,.0.0.1", true),
        (by_address, "http_proxy=PROXY_URL;no_proxy=a.test;NO_PROXY=*", true),
        (by_name, "http_proxy=WRONG;no_proxy=.LocalHost", false),
        (by_name, "http_proxy=PROXY_URL;no_proxy=host,127.0.0.0/8", true),
        (&secure.url, "HTTPS_PROXY=PROXY_URL", true),
        (&secure.url, "https_proxy=PROXY_URL;HTTPS_PROXY=WRONG;ALL_PROXY=WRONG", true),
        (&secure.url, "ALL_PROXY=PROXY_URL", true),
        (&secure.url, "http_proxy=WRONG", false),
        (&secure.url, "https_proxy=WRONG;no_proxy=localhost", false),
    ] {
        let filled = (settings.replace("PROXY_URL", &proxy.url).replace("WRONG", &wrong.url))
            .replace("PROXY_HOST", &proxy.url["http://".len()..]);
        with_each_client(&scratch, url, &format!("{filled};--cacert own.pem"), |client, run| {
            let case = format!("{client} {url} {settings}: {run:?}");
            assert!(run.code == Some(0) && wrong.take().is_empty(), "{case}");
            assert_eq!(
                plain.take().len() + secure.take().len(),
                usize::from(!is_proxied),
                "{case}"
            );
            let start = match url.strip_prefix("https://") {
                Some(host) => format!("CONNECT {host} "),
                None => format!("POST {url}/"),
            };
            let first = proxy.take().first().map(|request| request.line.starts_with(&start));
            assert_eq!(first, is_proxied.then_some(true), "{case}");
        });
    }
}

#[test]
fn passwords_are_decoded_and_each_goes_only_to_its_own_server() {
    if lacks(&["curl", "openssl"]) {
        return;
    }
    let scratch = Scratch::new();
    openssl(&scratch, "self_signed own localhost");
    let (proxy, store) = (Store::as_proxy(&scratch, "own.pem"), Store::new(&[]));
    let settings = format!("all_proxy={};--cacert own.pem", proxy.url.replace("//", "//p:c%2Fd@"));
    let host = store.url.replace("http://127.0.0.1", "localhost");
    // These are `me@x:a/b` and `p:c/d`.
    let (for_store, for_proxy) = (Some("Basic bWVAeDphL2I="), Some("Basic cDpjL2Q="));
    for (scheme, expected) in [
        ("http", vec![(for_store, for_proxy)]),
        ("https", vec![(None, for_proxy), (for_store, None)]),
    ] {
        let url = format!("{scheme}://me%40x:a%2Fb@{host}");
        with_each_client(&scratch, &url, &settings, |client, _| {
            let received = proxy.take();
            let sent = |it| (header(it, "authorization"), header(it, "proxy-authorization"));
            assert_eq!(Vec::from_iter(received.iter().map(sent)), expected, "{client}");
            assert!(received.iter().all(|request| !request.line.contains('@')));
        });
    }
}

#[test]
fn certificates_are_trusted_as_in_curl() {
    if lacks(&["curl", "openssl"]) {
        return;
    }
    let scratch = Scratch::new();
    openssl(
        &scratch,
        r"self_signed ca authority; self_signed own localhost; self_signed twin localhost
          self_signed named x -addext subjectAltName=DNS:localhost
          self_signed misnamed localhost -addext subjectAltName=DNS:a.test
          self_signed client localhost -addext extendedKeyUsage=clientAuth
          self_signed limited limited -addext 'nameConstraints=permitted;DNS:a.test'
          issued leaf x ca subjectAltName=DNS:localhost
          issued old x ca subjectAltName=DNS:localhost -1
          issued common localhost ca basicConstraints=CA:FALSE
          issued middle middle ca basicConstraints=CA:TRUE
          issued deep localhost middle basicConstraints=CA:FALSE
          issued version1 localhost ca
          issued narrow narrow ca 'basicConstraints=CA:TRUE\nnameConstraints=permitted;DNS:a.test'
          issued beyond localhost narrow basicConstraints=CA:FALSE
          issued outside localhost limited basicConstraints=CA:FALSE
          mkdir hashed unhashed; cp ca.pem hashed; cp ca.pem unhashed; openssl rehash hashed",
    );
    let unknown = Some("from no trusted authority");
    for (served, settings, complaint) in [
        ("own.pem", "--cacert own.pem", None),
        ("named.pem", "--cacert named.pem", None),
        ("leaf.pem", "--cacert ca.pem", None),
        ("leaf.pem", "--cacert leaf.pem", None),
        ("common.pem", "--cacert ca.pem", None),
        ("deep.chain", "--cacert ca.pem", None),
        ("own.pem", "", unknown),
        ("own.pem", "--cacert twin.pem", unknown),
        ("leaf.chain", "--cacert own.pem", unknown),
        ("ca.pem", "--cacert ca.pem", Some("not valid for name")),
        ("misnamed.pem", "--cacert misnamed.pem", Some("not valid for name")),
        ("client.pem", "--cacert client.pem", Some("not accepted")),
        ("old.pem", "--cacert ca.pem", Some("expired")),
        ("old.pem", "--cacert old.pem", Some("expired")),
        ("own.pem", "SSL_CERT_FILE=own.pem", None),
        ("leaf.pem", "CURL_CA_BUNDLE=ca.pem;SSL_CERT_FILE=own.pem", None),
        ("leaf.pem", "CURL_CA_BUNDLE=own.pem;SSL_CERT_FILE=ca.pem;SSL_CERT_DIR=hashed", unknown),
        ("leaf.pem", "SSL_CERT_DIR=unhashed:hashed", None),
        ("leaf.pem", "SSL_CERT_DIR=unhashed", unknown),
        ("leaf.pem", "SSL_CERT_FILE=ca.pem;--cacert own.pem", unknown),
        ("leaf.pem", "SSL_CERT_FILE=absent", Some("SSL_CERT_FILE names absent, which cannot be")),
    ] {
        let store = Store::with_certificate(&scratch, served);
        with_each_client(&scratch, &store.url, settings, |client, run| {
            let case = format!("{client} {served} {settings}: {run:?}");
            assert_eq!(run.code == Some(0), complaint.is_none(), "{case}");
            assert_eq!(store.take().len(), usize::from(complaint.is_none()), "{case}");
            assert!(client == "curl" || run.stderr.contains(complaint.unwrap_or("sent")), "{case}");
        });
    }
    // curl can accept these, but rustls has no way to check them.
    for (served, trusted, complaint) in [
        ("version1.pem", "ca", "issue it again with a subjectAltName"),
        ("beyond.chain", "ca", "from no trusted authority"),
        ("outside.pem", "limited", "from no trusted authority"),
    ] {
        let url = Store::with_certificate(&scratch, served).url;
        scratch
            .softstep(&format!("push shop --to {url} --cacert {trusted}.pem"))
            .fails_with(complaint);
    }
}

#[test]
fn the_system_s_certificates_are_trusted() {
    if lacks(&["openssl", "unshare"]) {
        return;
    }
    let scratch = Scratch::new();
    let can_unshare = scratch.run(Command::new("unshare").args(["-rm", "true"])).code == Some(0);
    softstep_testing::need!(softstep_testing::require(can_unshare, "user namespaces"));
    openssl(
        &scratch,
        "self_signed own localhost; self_signed other x; mkdir bundle hashed
         cp own.pem bundle/ca-certificates.crt; cp own.pem hashed; openssl rehash hashed",
    );
    let url = Store::with_certificate(&scratch, "own.pem").url;
    let push = |folder: &str, variables: &str| {
        let script = format!(
            "mount --bind {folder} /etc/ssl/certs; env -i {variables} {SOFTSTEP} push shop --to {url}"
        );
        scratch.run(Command::new("unshare").args(["-rm", "sh", "-ec", &script]))
    };
    push("bundle", "").text();
    push("hashed", "SSL_CERT_FILE=other.pem").text();
    push("bundle", "SSL_CERT_FILE=other.pem").fails_with("from no trusted authority");
}

#[test]
fn a_proxy_s_faults_are_named_and_its_outage_is_waited_out() {
    let scratch = Scratch::new();
    let store = Store::new(&[]);
    let push = |proxy: &str| {
        let mut command = Command::new("env");
        command.args(["-i", &format!("http_proxy={proxy}"), SOFTSTEP, "push", "shop"]);
        scratch.run(command.args(["--protocol", "otlp", "--timeout", "1s", "--to", &store.url]))
    };
    let malformed = push("http://me:se/cret@127.0.0.1");
    assert!(!malformed.stderr.contains("cret@"), "{malformed:?}");
    malformed.fails_with("http_proxy must look like");
    push(&Store::new(&[("407 Who", b"")]).url).fails_with("credentials in the proxy's URL");
    push(&Store::answering(|_| ("", b"")).url).fails_with("through the proxy in http_proxy");
    assert!(store.take().is_empty());

    let proxy = Store::new(&[("500 Unable to connect", b"")]);
    let mut command = Command::new("env");
    command.args(["-i", &format!("http_proxy={}", proxy.url), SOFTSTEP, "push", "shop"]);
    scratch.run(command.args(["--protocol", "otlp", "--to", &store.url])).text();
    assert_eq!(proxy.take().len(), 2);
}
