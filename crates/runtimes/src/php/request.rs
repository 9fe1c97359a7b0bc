//! Labels a sample with the path of the request that is being served.

use softstep_spool::TaskWriter;
use softstep_unwind::Memory;

use super::engine::Php;
use super::layout::{fastcgi, sapi};
use crate::read::Fields;

const KEY: &[u8] = b"path\0";
const MAX_PATH_BYTES: u64 = 256;
/// The names of FPM and of `php-cgi`, whose context for a request is an `fcgi_request`.
const FASTCGI_SERVERS: [&[u8]; 2] = [b"fpm-fcgi\0", b"cgi-fcgi\0"];
/// It has what the client asked for. PHP's own record has the script to which that was rewritten.
const PARAMETER: &[u8] = b"REQUEST_URI\0";
/// `FCGI_HASH_FUNC` of that name.
const PARAMETER_HASH: u64 = 4 * b'U' as u64 + 16 * b'R' as u64 + 4 * b'I' as u64 + 11;
const MAX_COLLISIONS: usize = 64;

impl Php {
    pub(super) fn write_labels(&self, memory: &impl Memory, out: &mut TaskWriter) {
        // The query may hold secrets.
        let path = self.request_uri(memory).map(|uri| {
            memory.bytes(uri, MAX_PATH_BYTES).take_while(|byte| !b"\0?#".contains(byte))
        });
        if let Some(path) = path {
            out.labels(KEY.iter().copied().chain(path).chain([0]));
        }
    }

    /// The address of its text. A whole URL, which may have a password, does not count.
    fn request_uri(&self, memory: &impl Memory) -> Option<u64> {
        // Between requests the pointers are stale.
        (memory.u8_at(self.sapi_globals, sapi::IS_STARTED)? != 0).then_some(())?;
        let is_path = |&uri: &u64| memory.u8_at(uri, 0) == Some(b'/');
        let own = || memory.at(self.sapi_globals, sapi::REQUEST_URI).filter(is_path);
        self.fastcgi_uri(memory).filter(is_path).or_else(own)
    }

    fn fastcgi_uri(&self, memory: &impl Memory) -> Option<u64> {
        let has = |at, text: &[u8]| memory.bytes(at, text.len() as u64).eq(text.iter().copied());
        let server = memory.word(self.sapi_module)?;
        FASTCGI_SERVERS.iter().any(|name| has(server, name)).then_some(())?;
        let request = memory.at(self.sapi_globals, sapi::SERVER_CONTEXT)?;
        let slot = fastcgi::BUCKETS + 8 * (PARAMETER_HASH % fastcgi::BUCKET_COUNT);
        let bucket = |base, offset| memory.at(base, offset).filter(|&bucket| bucket != 0);
        let buckets =
            core::iter::successors(bucket(request, slot), |&it| bucket(it, fastcgi::NEXT));
        let is_wanted =
            |&it: &u64| memory.at(it, fastcgi::NAME).is_some_and(|it| has(it, PARAMETER));
        memory.at(buckets.take(MAX_COLLISIONS).find(is_wanted)?, fastcgi::VALUE)
    }
}
