//! The `weir` binary. Called through a link with one of NSQ's program names, it is that program.

mod admin;
mod announce;
mod cli;
mod completions;
mod data;
mod front_ends;
mod group;
mod import;
mod links;
mod logging;
mod lookup;
mod memory;
mod ports;
mod protocols;
mod serve;
mod servers;

use std::process::ExitCode;

use cli::Task;
use weirmq_tools::Tool;

fn main() -> ExitCode {
    let (program, task) = cli::parse(std::env::args_os().collect());
    let outcome = task.and_then(|task| match task {
        Task::Serve(serve) => serve.run(),
        Task::Lookup(lookup) => lookup.run(),
        Task::Admin(admin) => admin.run(),
        Task::Cluster(cluster) => cluster.run(),
        Task::Check(check) => check.run(),
        Task::Backup(backup) => run_client(backup.run()),
        Task::Import(import) => import.run(),
        Task::Links(links) => links.run(),
        Task::Route(route) => {
            logging::start(route.log_level.into(), "");
            run_client(route.run())
        }
        Task::Completions(completions) => completions.run(),
        Task::Tool(tool) => run_tool(*tool),
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::fatal(program, &error);
            ExitCode::FAILURE
        }
    }
}

fn run_tool(tool: Tool) -> anyhow::Result<()> {
    let logging = tool.logging();
    logging::start(logging.level.into(), &logging.prefix);
    run_client(tool.run())
}

fn run_client(client: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(client);
    // A read of stdin cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    outcome
}
