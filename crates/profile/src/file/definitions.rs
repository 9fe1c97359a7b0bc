//! The payload of a block of definitions: one CBOR byte string for each event, so that a reader can
//! skip an event that it does not understand.

use super::block::Unreadable;
use super::event::{Begin, Event};

/// What one block defines.
#[derive(Default)]
pub struct Definitions {
    pub events: Vec<Event>,
    /// How many events were of a kind that this softstep does not know.
    pub unknown_events: u64,
    /// Whether some event had a field that it does not know.
    pub has_unknown_fields: bool,
}

/// Adds an event, which must be a definition, to a payload.
pub fn put(event: &Event, payload: &mut Vec<u8>) {
    // CBOR's text must be UTF-8. Losing the path of the spool only rules out recovery.
    if let Event::Begin(begin) = event
        && begin.spool.as_ref().is_some_and(|path| path.to_str().is_none())
    {
        return put(&Event::Begin(Begin { spool: None, ..begin.clone() }), payload);
    }
    let record = minicbor::to_vec(event).expect("definitions hold only numbers, text and lists");
    minicbor::Encoder::new(payload).bytes(&record).expect("it is written to memory");
}

pub fn parse(payload: &[u8]) -> Result<Definitions, Unreadable> {
    let mut found = Definitions::default();
    let mut decoder = minicbor::Decoder::new(payload);
    let mut again = Vec::new();
    while decoder.position() < payload.len() {
        let record = decoder.bytes().map_err(|_| Unreadable::Malformed)?;
        let Ok(event) = minicbor::decode::<Event>(record) else {
            found.unknown_events += 1;
            continue;
        };
        // The decoder skips an unknown field in silence, so only its length gives it away.
        again.clear();
        found.has_unknown_fields |=
            minicbor::encode(&event, &mut again).is_ok() && again.len() < record.len();
        found.events.push(event);
    }
    Ok(found)
}
