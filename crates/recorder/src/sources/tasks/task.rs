//! What is known of one task that is being watched.

use softstep_runtimes::{TaskReading, TaskState};

use super::account::{Account, TaskShare};
use super::reader::{Draft, Sighting};
use super::witnesses::Witnesses;

#[derive(Default)]
pub struct Task {
    pub sighting: Option<Sighting>,
    pub witnesses: Witnesses,
    pub account: Account,
    pub changed_ns: u64,
    /// Whether it changed in the last sweep.
    pub is_stirring: bool,
    /// When its timer is due, if that was still to come when it was last looked at.
    pub timer_ns: Option<u64>,
    /// The time of the timer that has just made it warm, which dates its change better than a poll.
    pub woken_ns: Option<u64>,
    /// Since when it has been known, while it is in the backlog.
    pub unread_since_ns: Option<u64>,
}

impl Task {
    pub fn reading(&self) -> Option<&TaskReading> {
        self.sighting.as_ref().map(|sighting| &sighting.reading)
    }

    /// Whether a new reading at its place finds it ended, or finds another.
    pub fn is_gone_in(&self, draft: &Draft) -> bool {
        let (before, Some(Sighting { reading, .. })) =
            (self.reading().map_or(0, |it| it.id), &draft.sighting)
        else {
            return true;
        };
        reading.state == TaskState::Ended || ![0, reading.id].contains(&before) && reading.id != 0
    }

    /// Hands over its time. What it has done since its timer is not known before the next poll.
    pub fn give_while_cold(&mut self, until_ns: u64, shares: &mut Vec<TaskShare>) {
        self.account.give_until(self.timer_ns.unwrap_or(u64::MAX).min(until_ns), shares);
    }

    pub fn has_ended(&self) -> bool {
        self.reading().is_some_and(|it| it.state == TaskState::Ended)
    }
}
