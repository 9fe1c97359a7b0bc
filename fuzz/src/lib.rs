//! What the targets that read a profile share.

use std::io::sink;

use softstep_profile::Profile;
use softstep_profile::file::Stored;
use softstep_profile::model::HeapMeasure;

/// Builds the model and writes it out, since what a reader lets through must not trouble those.
pub fn exercise(stored: Stored) {
    let mut profile = Profile::from_stored(stored);
    let _ = softstep_formats::folded::write(&profile, &mut sink());
    let _ = softstep_formats::pprof::write(&profile, &mut sink());
    let _ = softstep_llvm::sample::SampleProfile::new(&profile).write(&mut sink());
    if profile.has_heap() {
        profile.show_heap(Some(HeapMeasure::Peak));
        let _ = softstep_formats::pprof::write(&profile, &mut sink());
    }
}
