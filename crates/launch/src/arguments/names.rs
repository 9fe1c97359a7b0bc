//! The names of options, variables, headers and fields that hold credentials.

use super::lists::{entries, is_listed};
use super::values::Value;

/// A name that holds one of these is of a secret, unless it ends with a [`DESCRIPTION`].
const ANYWHERE: &str = "password passwd passphrase secret";
const DESCRIPTION: &str = "file files path dir stdin fd env var url uri name names type length len \
    size count limit min max ttl timeout prompt command cmd helper policy mode method format \
    encryption algorithm store provider backend manager namespace version arn ref id ids project \
    required enabled expiry endpoint header field";
/// A name that ends with one of these is of a secret.
const ENDING: &str = "token apikey accesskey secretkey authkey licensekey masterkey signingkey \
    encryptionkey accountkey appkey sessionkey secretid sessionid storepass keypass requirepass \
    masterauth sshpass dbpass pwd authorization sonarlogin hubsignature";
/// The same, but only as a part of its own, so that `bypass` is none.
const LAST_PART: &str = "pass pw pat psk otp pin jwt bearer";
/// These are as often given the name of a file or of a method.
const SECRET_OR_FILE: &str = "secret privatekey credential credentials creds auth";
/// What a name begins with if it is of a switch or of a setting.
const SWITCH: &str = "no ask skip use with without enable disable show prompt print generate has \
    have allow require max min num eos bos pad unk stop sep per";
/// Keys that are no secrets.
const PLAIN_KEY: &str = "sort primary foreign cache partition public pub hash group lookup object \
    routing shard index row map idempotency hot host gpg name id config field label tag event \
    message data input output text json meta join unique file";
/// Passes that are no passwords.
const PLAIN_PASS: &str = "first second last next after before debug llvm compiler render multi";

/// The parts of a name, which are set apart by punctuation or by a capital letter.
fn parts(name: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> + Clone {
    let pieces = name.split(|byte| !byte.is_ascii_alphabetic());
    pieces.flat_map(|piece| piece.chunk_by(|a, b| a.is_ascii_uppercase() || b.is_ascii_lowercase()))
}

/// What kind of credential goes by this name, in any letter case and with any punctuation.
pub fn value_of(name: &[u8]) -> Option<Value> {
    // The end of a long name says most, so the letters are gathered from there.
    let mut buffer = [0; 48];
    let letters = name.iter().rev().filter(|byte| byte.is_ascii_alphabetic());
    let count = buffer.iter_mut().rev().zip(letters).map(|(to, from)| *to = from | 0x20).count();
    let letters = &buffer[buffer.len() - count..];
    let ends_with = |list| entries(list).any(|entry| letters.ends_with(entry));
    let holds = |entry: &[u8]| letters.windows(entry.len()).any(|part| part == entry);
    let (first, last) = (parts(name).next()?, parts(name).next_back()?);
    let is_variable = !name.iter().any(|byte| byte.is_ascii_lowercase() || *byte == b'-');

    let is_plain = |word, kinds| {
        is_listed(word, last) && parts(name).nth_back(1).is_some_and(|kind| is_listed(kinds, kind))
    };

    let value = if is_plain("key", PLAIN_KEY) || is_plain("pass", PLAIN_PASS) {
        return None;
    } else if is_listed("pwd oldpwd", name) && is_variable {
        Value::UnlessFile
    } else if ends_with("cookie") {
        Value::Cookies
    } else if ends_with(SECRET_OR_FILE) {
        Value::UnlessFile
    } else if ends_with(ENDING) || is_listed(LAST_PART, last) {
        Value::Any
    } else if is_listed(DESCRIPTION, last) || is_listed("secrets passwordless", last) {
        return None;
    } else if entries(ANYWHERE).any(holds) || is_variable && parts(name).any(|it| it == b"TOKEN") {
        Value::Any
    } else if last.eq_ignore_ascii_case(b"key") {
        // In a document, a bare `key` is as often the name of an entry.
        if name == b"key" { Value::IfRandom } else { Value::UnlessFile }
    } else {
        return None;
    };
    (!is_listed(SWITCH, first)).then_some(value)
}

/// Programs, with the options of theirs that take a credential though their names do not say so.
/// After each option is what it takes: `=` a secret, `+` one that is joined to it, and `:`, `%` or
/// `,` a user with a secret behind that sign.
const TOOLS: &str = "\
sshpass|-p=
docker podman nerdctl|
curl|-u: -U: --user: --proxy-user: -E: --cert: -b=
mysql mysqldump mysqladmin mysqlimport mysqlcheck mysqlshow mysqlslap mysqlbinlog mysqlpump mysqlsh \
mariadb mariadb-dump mariadb-admin 7z 7za 7zr rar unrar|-p+
redis-cli valkey-cli redis-benchmark|-a= auth= AUTH=
mongo mongosh mongodump mongorestore mongoimport mongoexport cqlsh mydumper myloader useradd \
usermod twine login|-p=
sqlcmd bcp isql ipmitool mosquitto_pub mosquitto_sub zip unzip|-P=
ldapsearch ldapadd ldapmodify ldapdelete ldappasswd ldapwhoami|-w=
openssl|-k= -K= -hmac=
ssh-keygen|-N= -P=
smbclient rpcclient|-U% --user%
http https xh|-a:
ab|-A: -P:
snmpwalk snmpget snmpset|-c= -A= -X=
vault cargo|login=
lftp|-u,
set|
sqlplus expdp impdp sqlldr|
htpasswd wpa_passphrase|";

/// A set of the lines of [`TOOLS`].
#[derive(Clone, Copy, Default)]
pub struct Tools(u32);

impl Tools {
    pub const SSHPASS: u32 = 1 << 0;
    pub const CONTAINER: u32 = 1 << 1;
    pub const CURL: u32 = 1 << 2;
    /// As in `npm config set NAME VALUE`.
    pub const SET: u32 = 1 << 16;
    pub const ORACLE: u32 = 1 << 17;
    pub const HTPASSWD: u32 = 1 << 18;

    fn lines() -> impl Iterator<Item = (u32, (&'static str, &'static str))> {
        (0..).map(|index| 1 << index).zip(TOOLS.split('\n').filter_map(|line| line.split_once('|')))
    }

    /// Takes note of a word that may name a program. It need not be the first, as after `sudo`.
    pub fn note_program(&mut self, word: &[u8]) {
        let found = Self::lines().find(|(_, (programs, _))| entries(programs).any(|it| it == word));
        self.0 |= found.map_or(0, |(bit, _)| bit);
    }

    pub fn has(self, tool: u32) -> bool {
        self.0 & tool != 0
    }

    pub fn remove(&mut self, tool: u32) {
        self.0 &= !tool;
    }

    /// The options of all that have been noted, each with the sign for what it takes.
    pub fn options(self) -> impl Iterator<Item = (u8, &'static [u8])> {
        let lines = Self::lines().take_while(move |(bit, _)| *bit <= self.0);
        let options =
            lines.filter(move |(bit, _)| self.has(*bit)).flat_map(|(_, it)| entries(it.1));
        options.filter_map(|option| option.split_last().map(|(&sign, option)| (sign, option)))
    }
}
