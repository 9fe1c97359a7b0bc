use super::*;

fn stored(words: &[&str], keep: Arguments) -> Vec<String> {
    let bytes = Vec::from_iter(kept(words.iter().map(|it| it.as_bytes()), keep).flatten().copied());
    String::from_utf8(bytes).unwrap().split_terminator('\0').map(Into::into).collect()
}

/// Words are parted by `¦`, and each secret is between `«` and `»`.
const COMMANDS: &[&str] = &[
    "app¦--password=«a b&c»¦--token¦«x»¦--api-key¦«k»¦--clientSecret=«s»¦-v",
    "app¦--password¦--verbose¦--db-pass¦«-x9»¦--key¦«9f8e7d6c5b4a39281706»",
    "sudo¦/usr/bin/mysql¦-uroot¦-p«s3 cr;t»¦-P¦3306¦-p¦shop",
    "curl¦-u¦bob:«1234»¦-sSu¦bob:«p:w»¦-ubob:«pw»¦--user=bob:«pw»¦-b¦«id=1»",
    "true¦-u¦bob:«hunter2»",
    "env¦PGPASSWORD=«x»¦AWS_SECRET_ACCESS_KEY=«/a+b»¦STRIPE_KEY=«x»¦GH_TOKEN_2=«x»¦MYSQL_PWD=«x»¦A=1",
    "java¦-Ddb.password=«x»¦-Djavax.net.ssl.keyStorePassword=«x»¦-storepass¦«x»¦-Xmx1g",
    "true¦-H¦Authorization: «Bearer x y»¦--header=X-Api-Key:«k»¦-H¦Cookie: «a=1; b=2»¦-H¦Accept: */*",
    "git¦clone¦https://bob:«p@ss»@host/a.git¦https://«0123456789abcdef0123»@host¦redis://:«a/b»@host",
    "get¦https://host:8/a?user=bob&access_token=«x»&sig=«y»&page=2¦https://hooks.slack.com/services/«T/B/x»",
    "app¦host=db password=«x» dbname=d¦Server=s;User Id=u;Password=«a b»;Port=1¦bob:«pw»@tcp(db:1)/d",
    "app¦jdbc:oracle:thin:bob/«pw»@db¦-o¦user=bob,password=«x»,uid=1¦password=«x»&user=bob",
    r#"curl¦-d¦{"user":"bob","password":"«a\" b»","auth":{"apiKey": "«k»"},"n":1}"#,
    "app¦«ghp_abcdefghijklmnopqrstuvwxyz0123456789»¦id=«AKIAIOSFODNN7EXAMPLE»¦«sk-proj-a1B2c3D4e5F6g7»",
    "app¦«xoxb-12345678-abcdefgh»¦«eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln»¦«-----BEGIN PRIVATE KEY-----\nMII»",
    "sshpass¦-p¦«x»¦ssh¦-p¦2222¦host",
    "redis-cli¦-a¦«x»¦auth¦«y»¦config¦set¦requirepass¦«z»",
    "openssl¦enc¦-pass¦«pass:x»¦-passin¦pass:«x»¦-k¦«x»",
    "docker¦login¦-u¦bob¦-p¦«x»",
    "aws¦configure¦set¦aws_secret_access_key¦«x»",
    "smbclient¦-U¦bob%«x»",
    "psql¦-c¦ALTER USER bob PASSWORD '«x y»'; CREATE USER a IDENTIFIED BY '«z»'",
    "sh¦-c¦TOKEN=«x» ./run --password '«a b»' -v; mysql -p'«x»' shop && mkdir -p dir",
    r#"sh¦-c¦curl -H "Authorization: «Bearer x»" -u 'bob:«a b»' -d "{\"token\":\"«x»\"}" url"#,
    r#"sh¦-c¦curl -d '{"password": "«x»", "a": 1}' --token \
        «x» "--secret=«a b»" url"#,
    r"bash¦-lc¦export API_KEY='«it'\''s»'; echo «pw» | sudo -S ls; echo hi | sort -S 1G",
    "python3¦-c¦connect(user='bob', password='«x»'); token = \"«y»\"",
    "node server.js --token «x» --port 1",
    "app¦KEY=«x»¦--key¦«x»¦Ocp-Subscription-Key: «x»¦<a><password>«x y»</password></a>¦--token:«x»",
    "npm¦config¦set¦//host/:_authToken¦«x»",
    "lftp¦-u¦bob,«x»¦https://«x»@host",
    // Nothing below is secret.
    "mkdir¦-p¦dir¦secret.txt¦/etc/passwd¦src/token.rs:12¦password¦reset",
    "llm¦--max-tokens¦100¦--tokenizer¦bpe¦--eos-token¦end¦--token-limit=5¦hf_model_cache_folder¦sk-learn-examples",
    "app¦--password-file¦f¦--password-stdin¦x¦--no-password¦db¦--secret-name¦n¦--use-token=true¦--bypass¦x",
    "app¦--sort-key¦name¦--key=2,3n¦--key=a.pem¦--private-key¦~/.ssh/id¦CACHE_KEY=x¦PWD=/home/bob¦--author=bob",
    "git¦show¦4beb6b6f0d1e2c3b4a5968778695a4b3c2d1e0f9¦git@host:a/b.git¦ssh://git@host:22/a¦http://h:80/@a",
    "docker¦run¦-u¦bob:staff¦--name¦mongo¦-p¦80:80¦my-auth:1.2¦app:v1@sha256:ab¦-v¦secret:/run/secret",
    "gcc¦-o¦mysql¦-pthread¦-DHAVE_TOKEN¦a.c¦-lsecret¦b.o¦-fpass-plugin=p¦Token::new",
    "rustc¦--extern¦jwt=/a/libjwt.rlib¦--print-after-pass¦a¦host:dir@2¦{\"key\":\"a\"}",
    "ssh¦-p¦22¦host¦python3¦-u¦a.py¦ffmpeg¦-pass¦1¦GOOGLE_APPLICATION_CREDENTIALS=/a/b.json",
];

#[test]
fn credentials_are_masked_and_all_else_stays() {
    let mut failures = Vec::new();
    for command in COMMANDS {
        let given = command.replace(['«', '»'], "");
        let words = Vec::from_iter(given.split('¦'));
        let wanted = Vec::from_iter(command.split(['«', '»']).step_by(2)).join("***");
        let masked = stored(&words, Arguments::Masked).join("¦");
        failures.extend((masked != wanted).then(|| format!("{masked}\n{wanted}\n")));
        assert_eq!(stored(&words, Arguments::Full), words);
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_secret_is_found_wherever_it_lies_in_a_long_word() {
    for length in 1000..1050 {
        let filler = " ".repeat(length);
        let word = format!("{filler}--token x{filler}--token y");
        assert_eq!(stored(&[&word], Arguments::Masked), [word.replace(['x', 'y'], "***")]);
    }
}

#[test]
fn with_none_only_the_program_is_kept() {
    assert_eq!(stored(&["/opt/my app/run", "a"], Arguments::None), ["/opt/my app/run"]);
    assert_eq!(stored(&["node server.js private"], Arguments::None), ["node"]);
}

/// A panic here would be in the profiled program.
#[test]
fn any_mixture_of_syntax_is_scanned_to_its_end() {
    let pieces = "password¦token¦-p¦-u¦-su¦--user¦mysql¦curl¦sqlplus¦echo¦sudo -S¦thin:¦=¦:¦://¦@¦/¦'¦\"¦\\¦ ¦ ¦\n¦|¦;¦&¦?¦[¦]¦a¦1¦\0¦\0¦-c¦=>";
    let pieces = Vec::from_iter(pieces.split('¦'));
    let mut state = 1u64;
    let mut piece = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        pieces[(state >> 33) as usize % pieces.len()]
    };
    for _ in 0..30_000 {
        let text = String::from_iter((0..12).map(|_| piece()));
        let words = Vec::from_iter(text.split('\0'));
        assert_eq!(stored(&words, Arguments::Masked).len(), words.len(), "{text:?}");
    }
}
