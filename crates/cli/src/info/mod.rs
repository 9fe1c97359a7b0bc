//! `softstep info`.

mod json;
mod processes;
mod text;

use crate::input::InputArgs;
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, with every process
    #[arg(long)]
    json: bool,
    /// List at most this many processes in text; 0 lists all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 40)]
    limit: usize,
    #[command(flatten)]
    input: InputArgs,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let input = args.input.load()?;
    if args.json {
        return json::print(&input);
    }
    let limit = if args.limit == 0 { usize::MAX } else { args.limit };
    terminal::to_stdout(|page| text::write(page, &input, limit))
}
