//! From the program's name and arguments to what it is to do.

mod config_file;
mod go_flags;

use std::ffi::OsString;
use std::path::Path;

use anyhow::bail;
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Args, Command, CommandFactory, FromArgMatches, Id, Parser};
use config_file::UnknownKeys;
use weirmq_tools::{PROGRAMS, Program, Tool};

use crate::admin::Admin;
use crate::completions::Completions;
use crate::data::{Backup, Check};
use crate::group::Cluster;
use crate::import::Import;
use crate::links::Links;
use crate::lookup::Lookup;
use crate::protocols::Protocols;
use crate::serve::Serve;

/// A message broker that never loses a confirmed message.
#[derive(Parser)]
#[command(name = "weir", version, args_override_self = true)]
pub enum Task {
    /// Run the broker
    Serve(Box<Serve>),
    /// Run a lookupd on its own, which tells consumers where topics are
    Lookup(Box<Lookup>),
    /// Serve the admin pages for a whole cluster, as nsqadmin does
    Admin(Box<Admin>),
    /// Show or change a replica group
    Cluster(Cluster),
    /// Verify a stopped node's data, and with --repair salvage it
    Check(Check),
    /// Copy a running node's data, as of one moment, into a new directory
    Backup(Box<Backup>),
    /// Copy a stopped nsqd's topics, channels and messages into a data path
    Import(Import),
    Route(weirmq_router::Route),
    #[command(flatten)]
    Tool(Box<Tool>),
    /// Link nsqd, nsq_tail and NSQ's other program names to this binary
    Links(Links),
    /// Print a script that completes these commands in a shell
    Completions(Completions),
}

/// Every name that the binary answers to besides its own.
pub fn program_names() -> impl Iterator<Item = &'static str> {
    ["nsqd", "nsqlookupd", "nsqadmin"]
        .into_iter()
        .chain(PROGRAMS.iter().map(|program| program.name))
}

/// Returns the program's name with its task. Exits for `--help` and for bad flags.
pub fn parse(args: Vec<OsString>) -> (&'static str, anyhow::Result<Task>) {
    let called = args.first().and_then(|path| Path::new(path).file_name()?.to_str());
    let name = program_names().find(|&name| Some(name) == called).unwrap_or("weir");
    let flags = args.get(1..).unwrap_or_default();
    let task = match name {
        "nsqd" => nsqd(flags),
        "nsqlookupd" => nsqlookupd(flags),
        "nsqadmin" => nsqadmin(flags),
        _ => match Program::find(name) {
            Some(program) => {
                let (_, matches) = go_flags::parse(program.command(), flags);
                Ok(Task::Tool(Box::new(
                    program.tool(&matches).unwrap_or_else(|error| error.exit()),
                )))
            }
            None => weir(&args),
        },
    };
    (name, task)
}

fn weir(args: &[OsString]) -> anyhow::Result<Task> {
    let matches = Task::command().get_matches_from(args);
    match matches.subcommand() {
        Some(("serve", matches)) => {
            let command = Serve::augment_args(Command::new("weir serve"));
            let serve = configured(command, &args[2..], matches, UnknownKeys::Refuse)?;
            Ok(Task::Serve(Box::new(serve)))
        }
        Some(("lookup", matches)) => {
            let command = Lookup::augment_args(Command::new("weir lookup"));
            let lookup = configured(command, &args[2..], matches, UnknownKeys::Refuse)?;
            Ok(Task::Lookup(Box::new(lookup)))
        }
        Some(("admin", matches)) => {
            let command = Admin::augment_args(Command::new("weir admin"));
            let admin = configured(command, &args[2..], matches, UnknownKeys::Refuse)?;
            Ok(Task::Admin(Box::new(admin)))
        }
        _ => Ok(Task::from_arg_matches(&matches)?),
    }
}

fn nsqd(flags: &[OsString]) -> anyhow::Result<Task> {
    let command = Serve::augment_args(daemon("nsqd"))
        .about("Weir as nsqd: the same flags and ports, with every confirm synced")
        .mut_arg("data_path", |arg| arg.default_value(".").help("Where messages are kept"))
        .mut_arg("log_prefix", |arg| arg.default_value("[nsqd] "));
    let built_in = Protocols::beyond_nsqd();
    let built_in: Vec<_> = built_in.get_arguments().map(Arg::get_id).collect();
    let command = command.mut_args(|arg| {
        let hidden = arg.is_hide_set() || built_in.contains(&arg.get_id());
        arg.hide(hidden)
    });
    let (flags, matches) = go_flags::parse(command.clone(), flags);
    let given = |id: &&&Id| matches.value_source(id.as_str()) == Some(ValueSource::CommandLine);
    if let Some(id) = built_in.iter().find(given) {
        bail!(
            "nsqd serves only what nsqd does, and so has no --{}; use weir serve",
            id.as_str().replace('_', "-")
        );
    }
    let serve: Serve = configured(command, &flags, &matches, UnknownKeys::Warn)?;
    Ok(Task::Serve(Box::new(serve.like_nsqd())))
}

fn nsqlookupd(flags: &[OsString]) -> anyhow::Result<Task> {
    let command = Lookup::augment_args(daemon("nsqlookupd"))
        .about("Weir as nsqlookupd: the same flags and ports")
        .mut_arg("log_prefix", |arg| arg.default_value("[nsqlookupd] "));
    let (flags, matches) = go_flags::parse(command.clone(), flags);
    Ok(Task::Lookup(Box::new(configured(command, &flags, &matches, UnknownKeys::Warn)?)))
}

fn nsqadmin(flags: &[OsString]) -> anyhow::Result<Task> {
    let command = Admin::augment_args(daemon("nsqadmin"))
        .about("Weir as nsqadmin: the same flags, port and API, with Weir's pages")
        .mut_arg("log_prefix", |arg| arg.default_value("[nsqadmin] "));
    let (flags, matches) = go_flags::parse(command.clone(), flags);
    let admin: Admin = configured(command, &flags, &matches, UnknownKeys::Warn)?;
    Ok(Task::Admin(Box::new(admin.like_nsqadmin())))
}

fn daemon(name: &'static str) -> Command {
    Command::new(name).version(weirmq_nsq::version_line("").trim().to_owned())
}

/// Parses `flags` again, with whatever they leave unsaid taken from their `--config` file.
fn configured<T: FromArgMatches>(
    command: Command,
    flags: &[OsString],
    matches: &ArgMatches,
    unknown_keys: UnknownKeys,
) -> anyhow::Result<T> {
    let command = command.no_binary_name(true).args_override_self(true);
    let mut all = config_file::flags(&command, matches, unknown_keys)?;
    all.extend_from_slice(flags);
    Ok(T::from_arg_matches(&command.try_get_matches_from(all)?)?)
}
