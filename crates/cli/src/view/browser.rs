//! Starting the user's browser.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

/// A browser that is still running after this long has started well.
const START_TIME: Duration = Duration::from_secs(1);

pub fn open(page: &Path) -> anyhow::Result<()> {
    let setting = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    let browser = match setting("BROWSER") {
        Some(browser) => browser,
        None if setting("DISPLAY").or(setting("WAYLAND_DISPLAY")).is_some() => "xdg-open".into(),
        None => bail!("there is no display"),
    };
    let mut words = browser.split_whitespace().filter(|&word| word != "%s");
    let mut child = (Command::new(words.next().unwrap_or_default()).args(words).arg(page))
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .with_context(|| format!("cannot run {browser}"))?;
    let started = Instant::now();
    while started.elapsed() < START_TIME {
        match child.try_wait()? {
            Some(status) if status.success() => break,
            Some(status) => bail!("{browser} ended with {status}"),
            None => thread::sleep(START_TIME / 50),
        }
    }
    Ok(())
}
