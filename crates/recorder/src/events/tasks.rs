//! The tasks that samples refer to. Each is stored with its first sample.

use rustc_hash::FxHashMap;
use softstep_profile::file::event::{Event, Task};
use softstep_spool::{Frame, TaskPart};

use super::pending_sample::PendingSample;

/// Past this many, all are forgotten, and one that is met again is stored again.
const MAX_TASKS: usize = 1 << 17;

/// For each task that has been stored, the one that awaits it.
#[derive(Default)]
pub struct StoredTasks(FxHashMap<u64, Option<u64>>);

impl StoredTasks {
    /// Stores one of a sample's tasks, if it is new or has a new awaiter.
    pub fn store(
        &mut self,
        sample: &PendingSample,
        task: &TaskPart,
        awaited_by: Option<u64>,
        events: &mut Vec<Event>,
    ) {
        let id = sample.task_id(task);
        if self.0.get(&id).is_none_or(|&known| awaited_by.is_some() && known != awaited_by) {
            if self.0.len() >= MAX_TASKS {
                self.0.clear();
            }
            self.0.insert(id, awaited_by);
            events.push(Event::Task(Task {
                id,
                image: sample.image,
                name: task.name(),
                awaited_by,
            }));
        }
    }
}

/// Those of a thread's frames that are of the task which it runs, if they reach that one's outermost.
pub fn frames_of_task<'a>(frames: &'a [Frame], task: &TaskPart) -> Option<&'a [Frame]> {
    let Frame::Runtime { function: outermost, line, .. } = *task.frames.first()? else {
        return None;
    };
    // In Ruby a block counts as its method, which may be among the callers too, at another line.
    let is_same =
        |it: &Frame| matches!(*it, Frame::Runtime { function, .. } if function == outermost);
    let is_at_line = |it: &Frame| matches!(*it, Frame::Runtime { line: own, .. } if own == line);
    let last = frames.iter().rposition(|it| is_same(it) && is_at_line(it));
    Some(&frames[..=last.or_else(|| frames.iter().rposition(is_same))?])
}
