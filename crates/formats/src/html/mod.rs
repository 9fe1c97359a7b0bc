//! The viewer, with one profile or two inside it, as a page that needs nothing else.

mod assets;
mod column;
mod data;
mod heap;
mod markup;
mod source;
mod trees;

use std::io::{self, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use softstep_profile::Profile;
use softstep_profile::analysis::{Comparison, Stretch, effective_samples};
use softstep_profile::names::FunctionNames;

pub use markup::Remarks;
pub use source::Excerpt;

/// What a page shows.
pub struct Page<'a> {
    /// The profile; in a comparison, the later one.
    pub profile: &'a Profile,
    /// An earlier profile to compare it with, and how at first. Both must have samples.
    pub baseline: Option<(&'a Profile, Comparison)>,
    /// The sentences at the top.
    pub remarks: &'a Remarks,
    /// The source of `profile`'s functions, if the page is to hold any.
    pub source: Option<&'a [Excerpt]>,
    /// The critical path that the timeline can draw.
    pub path: PathOnPage,
    /// What the switch between threads and tasks leads to, if the page has one.
    pub other: Option<OtherSide<'a>>,
}

/// The same profile by task if the page opens by thread, and the other way round.
pub struct OtherSide<'a> {
    /// It has the same functions and files.
    pub profile: &'a Profile,
    /// As [`Remarks::summary`].
    pub summary: String,
    /// As [`Page::path`].
    pub path: PathOnPage,
}

/// The course of a critical path. The default is none.
#[derive(Default)]
pub struct PathOnPage {
    /// Those of each chosen thread or request in the order of time.
    pub stretches: Vec<Stretch>,
    /// Whether the profile's samples are the path's. It is then drawn when the page opens.
    pub has_all_samples: bool,
}

/// Writes the page of one profile, without source.
pub fn write(profile: &Profile, remarks: &Remarks, out: &mut dyn Write) -> io::Result<()> {
    Page {
        profile,
        baseline: None,
        remarks,
        source: None,
        path: PathOnPage::default(),
        other: None,
    }
    .write(out)
}

impl Page<'_> {
    /// Writes the page.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let title = markup::escape(&format!("{:.300}", self.profile.title()));
        let summary = markup::escape(&self.remarks.summary);
        let other_summary = markup::escape(self.other.as_ref().map_or("", |it| &it.summary));
        let remarks = markup::remarks(self.remarks);
        let functions = markup::heaviest_functions(self.profile);
        // Only scripts that carry this may run. It is a hash of all the markup that holds users'
        // text, so that text cannot carry it, and the same profile still gives the same page.
        let nonce =
            Sha256::digest([&*title, &summary, &other_summary, &remarks, &functions].concat());
        let (baseline, profile) = self.packed_profiles()?;
        let other =
            self.other.as_ref().map(|it| data::pack_alone(it.profile, self.source, &it.path));
        let other = other.transpose()?.unwrap_or_default();

        // One pass over the template, so that nothing in users' text is taken for a slot.
        for (index, piece) in assets::TEMPLATE.split("@@").enumerate() {
            let text = match piece {
                _ if index % 2 == 0 => piece,
                "title" => &title,
                "summary" => &summary,
                "other summary" => &other_summary,
                "owners" => {
                    if self.profile.is_by_task() {
                        "tasks"
                    } else {
                        "threads"
                    }
                }
                "other" => &BASE64_STANDARD.encode(&other),
                "remarks" => &remarks,
                "functions" => &functions,
                "nonce" => &BASE64_STANDARD.encode(nonce),
                "style" => &assets::style(),
                "modules" => &assets::import_map(),
                "comparison" => &self.terms_of_comparison().to_string(),
                "baseline" => &BASE64_STANDARD.encode(&baseline),
                "profile" => &BASE64_STANDARD.encode(&profile),
                _ => unreachable!("the page has no slot named {piece}"),
            };
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }

    /// The baseline, which is empty if there is none, and the profile.
    fn packed_profiles(&self) -> io::Result<(Vec<u8>, Vec<u8>)> {
        let Some((baseline, _)) = self.baseline else {
            return Ok((Vec::new(), data::pack_alone(self.profile, self.source, &self.path)?));
        };
        let [old_names, new_names] = FunctionNames::for_comparison([baseline, self.profile]);
        Ok((
            data::pack_side(baseline, &old_names, None)?,
            data::pack_side(self.profile, &new_names, self.source)?,
        ))
    }

    /// The `Terms` of `viewer/src/model/comparison.js`.
    fn terms_of_comparison(&self) -> Value {
        let Some((baseline, by)) = self.baseline else { return Value::Null };
        json!({
            "byShares": by == Comparison::Shares,
            "hasOneUnit": baseline.measure.adds_to(&self.profile.measure),
            "effectiveSamples": ([baseline, self.profile].map(effective_samples)),
        })
    }
}
