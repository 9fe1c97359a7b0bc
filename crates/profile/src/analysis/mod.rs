//! Sums over a profile's samples: everything that a report prints. Each is in the unit of the
//! profile's measure, unless its name ends in `_ns`.

mod call_tree;
mod children;
mod coverage;
mod difference;
mod flat;
mod gaps;
mod groups;
mod hot_path;
mod own_code;
mod sums;
mod thread_groups;
mod waits;
mod wall_time;

pub use call_tree::{CallTree, Node, NodeId, TreeBuilder};
pub use coverage::{Coverage, process_tallies};
pub use difference::{Change, Comparison, Difference, Shift, effective_samples};
pub use flat::{Cost, FlatProfile};
pub use gaps::Gap;
pub use groups::{by_label, by_process, by_thread};
pub use hot_path::hot_path;
pub use own_code::{OwnCode, OwnCost, Site};
pub use sums::{merge_samples, sum_by};
pub use thread_groups::{
    Activity, ThreadGroup, brief_frames, common_names, functions_from_libc, thread_groups,
};
pub use waits::{
    Awaited, ContendedLock, CriticalPath, Link, LinkId, LockName, LockWaits, NoPath, Piece, Step,
    Stretch, contended_locks, path_stretches,
};
pub use wall_time::{Part, Reason, Relevance, WallTime};
